//! A checkpoint's files: where they are, and what is where in them. No weight is read here.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow, bail, ensure};
use polygpu::DataFile;
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tokenizers::Tokenizer;

use crate::config::Config;
#[cfg(feature = "hub")]
use crate::hub::download;

pub struct Checkpoint {
    pub config: Config,
    pub tokenizer: Tokenizer,
    /// The tokens that end a text.
    pub stops: Vec<u64>,
    files: Vec<DataFile>,
    tensors: HashMap<String, Entry>,
}

struct Entry {
    file: usize,
    /// Where the data of that file starts.
    start: usize,
    info: TensorInfo,
    is_used: AtomicBool,
}

/// Where a tensor is stored.
pub struct Stored<'a> {
    pub file: &'a DataFile,
    pub offset: usize,
    pub dtype: Dtype,
}

impl Checkpoint {
    /// `model` is a folder, or else a name on the Hugging Face hub.
    pub fn open(model: &Path) -> Result<Self> {
        let required =
            |name| find(model, name)?.context(format!("{} has no {name}", model.display()));
        let settings = json(&required("config.json")?)?;
        let config = Config::new(&settings).context("in config.json")?;
        let generation = find(model, "generation_config.json")?.map(|it| json(&it)).transpose()?;
        let stops = [generation.unwrap_or_default(), settings].map(|it| it["eos_token_id"].clone());
        let stops = stops.iter().flat_map(|it| it.as_array().cloned().unwrap_or(vec![it.clone()]));
        let stops = stops.filter_map(|id| id.as_u64()).collect();

        let mut tokenizer: Tokenizer = (text(&required("tokenizer.json")?)?.parse())
            .map_err(|error| anyhow!("in tokenizer.json: {error}"))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(|error| anyhow!(error))?;

        let (single, index) = ("model.safetensors", "model.safetensors.index.json");
        let mut homes = HashMap::new();
        let shards = if find(model, single)?.is_some() {
            BTreeSet::from([single])
        } else if let Some(index) = find(model, index)? {
            homes = shard_of_each_tensor(&json(&index)?).context("in the index of the shards")?;
            homes.values().map(String::as_str).collect()
        } else {
            bail!("{} has neither {single} nor {index}", model.display())
        };
        let mut checkpoint = Self { config, tokenizer, stops, files: vec![], tensors: [].into() };
        for shard in shards {
            let path = find(model, shard)?.context(format!("the shard {shard} is missing"))?;
            let belongs = |tensor: &str| homes.get(tensor).map(|home| home == shard);
            checkpoint.add(&path, belongs).with_context(|| format!("in {}", path.display()))?;
        }
        Ok(checkpoint)
    }

    /// `belongs` says whether the index puts a tensor in this shard, if it names the tensor.
    fn add(&mut self, path: &Path, belongs: impl Fn(&str) -> Option<bool>) -> Result<()> {
        let file = DataFile::open(path)?;
        // SAFETY: nobody rewrites a checkpoint while it loads. Only its header is touched.
        let bytes = unsafe { memmap2::Mmap::map(&File::open(path)?) }?;
        expect_no_pointer(&bytes)?;
        let (header, metadata) = SafeTensors::read_metadata(&bytes).with_context(|| {
            format!("its {} bytes are cut short, or are not safetensors", bytes.len())
        })?;
        for (name, info) in metadata.tensors() {
            ensure!(!name.ends_with(".bias"), "biases such as {name} are not supported");
            // A shard may still have an old copy of a tensor that another one replaces.
            let why =
                || format!("another shard has the tensor {name} too, and the index has neither");
            if self.has(&name) && !belongs(&name).with_context(why)? {
                continue;
            }
            let (file, start) = (self.files.len(), size_of::<u64>() + header);
            self.tensors
                .insert(name, Entry { file, start, info: info.clone(), is_used: false.into() });
        }
        self.files.push(file);
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// The tensors that nobody has asked for, but for the rope's table, which older files store.
    pub fn unused(&self) -> Vec<&String> {
        let unused = self.tensors.iter().filter(|(_, it)| !it.is_used.load(Relaxed));
        let mut names =
            Vec::from_iter(unused.map(|it| it.0).filter(|it| !it.ends_with("inv_freq")));
        names.sort();
        names
    }

    /// The tensor of this name, which must have this shape.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Stored<'_>> {
        let Entry { file, start, info, is_used } =
            self.tensors.get(name).with_context(|| format!("the tensor {name} is missing"))?;
        is_used.store(true, Relaxed);
        ensure!(
            info.shape == shape,
            "the tensor {name} has the shape {:?}, and config.json implies {shape:?}",
            info.shape
        );
        Ok(Stored {
            file: &self.files[*file],
            offset: start + info.data_offsets.0,
            dtype: info.dtype,
        })
    }
}

fn shard_of_each_tensor(index: &Value) -> Result<HashMap<String, String>> {
    let entry = |(tensor, shard): (&String, &Value)| match shard.as_str() {
        Some(name) if Path::new(name).file_name() == Some(name.as_ref()) => {
            Ok((tensor.clone(), name.into()))
        }
        _ => bail!("{shard} is not the name of a file beside it"),
    };
    index["weight_map"].as_object().context("there is no `weight_map`")?.iter().map(entry).collect()
}

fn expect_no_pointer(file: &[u8]) -> Result<()> {
    let is_pointer = file.starts_with(b"version https://git-lfs");
    ensure!(!is_pointer, "it is a Git LFS pointer; run `git lfs pull` for its contents");
    Ok(())
}

fn text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("could not read {}", path.display()))?;
    expect_no_pointer(&bytes).with_context(|| format!("in {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}

fn json(path: &Path) -> Result<Value> {
    serde_json::from_str(&text(path)?).with_context(|| format!("{} is not JSON", path.display()))
}

/// The path of the model's file `name`, if it has one.
fn find(model: &Path, name: &str) -> Result<Option<PathBuf>> {
    if model.is_dir() {
        return Ok(Some(model.join(name)).filter(|path| path.symlink_metadata().is_ok()));
    }
    ensure!(!model.exists(), "{} is a file; name the checkpoint's folder", model.display());
    match model.to_string_lossy().split('/').collect::<Vec<_>>()[..] {
        [owner, repository] if !["", ".", "..", "~"].contains(&owner) && !repository.is_empty() => {
            download(owner, repository, name).with_context(|| {
                format!("{owner}/{repository} is no folder, and the hub did not give its {name}")
            })
        }
        _ => bail!("{} is neither a folder nor a hub name such as owner/model", model.display()),
    }
}

#[cfg(not(feature = "hub"))]
fn download(_owner: &str, _repository: &str, _name: &str) -> Result<Option<PathBuf>> {
    bail!("this program was built without its `hub` feature")
}
