//! A model's files, in a folder or on the Hugging Face hub.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hf_hub::HFClientSync;
use serde_json::Value;

pub enum Checkpoint {
    Folder(PathBuf),
    Hub { owner: String, name: String },
}

impl Checkpoint {
    pub fn new(model: &str) -> Result<Self> {
        if Path::new(model).is_dir() {
            return Ok(Self::Folder(model.into()));
        }
        let (owner, name) = model
            .split_once('/')
            .with_context(|| format!("`{model}` is neither a folder nor OWNER/NAME"))?;
        Ok(Self::Hub { owner: owner.into(), name: name.into() })
    }

    /// The path of a file. One from the hub is downloaded, unless the usual cache has it.
    pub fn file(&self, file: &str) -> Result<PathBuf> {
        match self {
            Self::Folder(folder) => {
                ensure!(folder.join(file).is_file(), "{} has no {file}", folder.display());
                Ok(folder.join(file))
            }
            Self::Hub { owner, name } => {
                let repository = HFClientSync::new()?.model(owner, name);
                let request = || repository.download_file().filename(file);
                let path = request().local_files_only(true).send().or_else(|_| {
                    eprintln!("fetching {file} of {owner}/{name}");
                    request().send()
                });
                path.with_context(|| format!("could not fetch {file} of {owner}/{name}"))
            }
        }
    }

    pub fn json(&self, file: &str) -> Result<Value> {
        serde_json::from_slice(&std::fs::read(self.file(file)?)?)
            .with_context(|| format!("{file} is not JSON"))
    }

    /// A large model has several files of weights, and an index of them.
    pub fn weights(&self) -> Result<Vec<PathBuf>> {
        let error = match self.file("model.safetensors") {
            Ok(path) => return Ok(vec![path]),
            Err(error) => error,
        };
        let index = self.json("model.safetensors.index.json").or(Err(error))?;
        let files =
            index["weight_map"].as_object().context("the index of weights has no `weight_map`")?;
        let files = BTreeSet::from_iter(files.values().filter_map(Value::as_str));
        files.into_iter().map(|it| self.file(it)).collect()
    }
}
