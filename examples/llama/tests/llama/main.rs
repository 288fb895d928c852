//! The program, run as a user runs it, on the host backend.

#![cfg(target_os = "linux")]

#[cfg(feature = "hub")]
mod hub;
mod tiny;

use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use safetensors::Dtype;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tiny::{CONTEXT, Tiny, WORDS};
use wait_timeout::ChildExt;

/// Its standard output if it succeeds, and otherwise its standard error.
fn run(arguments: &[&str]) -> Result<String, String> {
    run_with(&[], arguments)
}

/// Runs it with `errors` as its standard error.
fn output(variables: &[(&str, &str)], arguments: &[&str], errors: impl Into<Stdio>) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_polygpu-llama"));
    command.args(arguments).env("POLYGPU_BACKEND", "host").env_remove("POLYGPU_CACHE_BYTES");
    command.envs(variables.iter().copied());
    finish(command.stderr(errors))
}

/// Runs it to its end, or kills it.
fn finish(command: &mut Command) -> Output {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    if child.wait_timeout(Duration::from_secs(600)).unwrap().is_none() {
        child.kill().unwrap();
    }
    child.wait_with_output().unwrap()
}

fn run_with(variables: &[(&str, &str)], arguments: &[&str]) -> Result<String, String> {
    let output = output(variables, arguments, Stdio::piped());
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!("it crashed or timed out: {output:?}"),
    }
}

fn saved(tiny: &Tiny) -> TempDir {
    let folder = tempdir().unwrap();
    tiny.save(folder.path());
    folder
}

fn words(tokens: &[usize]) -> String {
    tokens.iter().map(|token| format!(" t{token}")).collect()
}

fn continued(folder: &Path, prompt: &[usize], more: &[&str]) -> Result<Vec<usize>, String> {
    let prompt = words(prompt);
    let text = run(&[&["--model", folder.to_str().unwrap(), "--prompt", &prompt], more].concat())?;
    Ok(text.split_whitespace().map(|word| word[1..].parse().unwrap()).collect())
}

fn assert_matches_the_formulas(tiny: &Tiny, prompt_len: usize, more: &[&str]) {
    let (folder, mut rng) = (saved(tiny), fastrand::Rng::with_seed(2));
    let (file, prompt) =
        (folder.path().join("logits"), Vec::from_iter((0..prompt_len).map(|_| rng.usize(..WORDS))));
    let more = [&["--tokens", "6", "--logits", file.to_str().unwrap()], more].concat();
    let tokens = continued(folder.path(), &prompt, &more).unwrap();
    let found: Vec<f32> =
        fs::read(file).unwrap().chunks(4).map(bytemuck::pod_read_unaligned).collect();
    assert_eq!((tokens.len(), found.len()), (6, 6 * WORDS));
    let expected = tiny.logits(&[prompt, tokens.clone()].concat());
    for ((found, expected), token) in
        found.chunks(WORDS).zip(&expected[prompt_len - 1..]).zip(tokens)
    {
        assert!(found.iter().all(|&it| it <= found[token]), "it is not greedy");
        let errors =
            found.iter().zip(expected).map(|(&found, expected)| f64::from(found) - expected);
        let error =
            errors.map(|it| it * it).sum::<f64>() / expected.iter().map(|it| it * it).sum::<f64>();
        assert!(error.sqrt() < 0.03, "the relative error is {}", error.sqrt());
    }
}

#[test]
fn prompts_of_any_length_give_the_logits_of_the_formulas() {
    for len in [1, 2, 530] {
        assert_matches_the_formulas(&Tiny::new(), len, &[]);
    }
}

#[test]
fn so_do_a_chain_and_any_number_of_ranks() {
    for more in [&["--chain"][..], &["--ranks", "2"], &["--ranks", "3"]] {
        assert_matches_the_formulas(&Tiny::new(), 9, more);
    }
}

#[test]
fn so_do_shards_tied_embeddings_and_other_stored_types() {
    for dtype in [Dtype::F16, Dtype::F32] {
        let mut tiny = Tiny { dtype, shards: 3, ..Tiny::new() };
        tiny.config["tie_word_embeddings"] = true.into();
        tiny.tensors.remove("lm_head.weight");
        assert_matches_the_formulas(&tiny, 9, &[]);
    }
}

#[test]
fn the_index_says_which_copy_of_a_tensor_counts() {
    let (old, mut new) = (Tiny { shards: 2, ..Tiny::new() }, Tiny::new());
    new.tensors.get_mut("lm_head.weight").unwrap().1.reverse();
    let replaced = saved(&new);
    let expected = continued(replaced.path(), &[1, 2], &["--tokens", "4"]).unwrap();
    // Shards are read in the order of their names.
    for name in ["a.safetensors", "z.safetensors"] {
        let folder = saved(&old);
        let (folder, index) = (folder.path(), folder.path().join("model.safetensors.index.json"));
        assert_ne!(continued(folder, &[1, 2], &["--tokens", "4"]).unwrap(), expected);
        fs::copy(replaced.path().join("model.safetensors"), folder.join(name)).unwrap();
        let mut map: Value = serde_json::from_slice(&fs::read(&index).unwrap()).unwrap();
        map["weight_map"]["lm_head.weight"] = name.into();
        fs::write(index, map.to_string()).unwrap();
        assert_eq!(continued(folder, &[1, 2], &["--tokens", "4"]).unwrap(), expected);
    }
}

#[test]
fn a_tied_model_uses_whichever_tables_it_stores() {
    let mut tiny = Tiny::new();
    tiny.config["tie_word_embeddings"] = true.into();
    assert_matches_the_formulas(&tiny, 3, &[]);
    tiny.tensors.remove("model.embed_tokens.weight");
    assert_matches_the_formulas(&tiny, 3, &[]);
}

/// Runs it on `folder`, with `errors` as its standard error.
fn succeed_with(folder: &Path, errors: impl Into<Stdio>) {
    let arguments = ["--prompt", "t1", "--model", folder.to_str().unwrap()];
    assert!(output(&[], &arguments, errors).status.success());
}

#[test]
fn tensors_that_go_unused_are_named_in_a_warning() {
    let mut tiny = Tiny::new();
    tiny.tensors.insert("model.rotary_emb.inv_freq".into(), (vec![1], vec![1.0]));
    let messages = |tiny: &Tiny| {
        let folder = saved(tiny);
        let log = folder.path().join("log");
        succeed_with(folder.path(), fs::File::create(&log).unwrap());
        fs::read_to_string(log).unwrap()
    };
    assert!(!messages(&tiny).contains("warning"));
    tiny.config["num_hidden_layers"] = 1.into();
    assert!(messages(&tiny).contains("model.layers.1.input_layernorm.weight (9 such tensors)"));
}

#[test]
fn nobody_has_to_read_its_messages() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    succeed_with(saved(&Tiny::new()).path(), writer);
}

#[test]
fn checked_mode_finds_no_bug_in_its_kernels() {
    let folder = saved(&Tiny::new());
    let arguments = ["--model", folder.path().to_str().unwrap(), "--prompt", "t1 t2 t3"];
    let checked = run_with(&[("POLYGPU_HOST_CHECK", "1")], &arguments);
    assert_eq!(checked.unwrap(), run(&arguments).unwrap());
}

#[test]
fn it_stops_at_the_end_of_the_text_or_of_the_context() {
    let mut tiny = Tiny::new();
    let free = continued(saved(&tiny).path(), &[1, 2], &["--tokens", "4"]).unwrap();
    let stop = free.iter().position(|&it| it == free[3]).unwrap();
    tiny.config["eos_token_id"] = json!([WORDS, free[3]]);
    assert_eq!(continued(saved(&tiny).path(), &[1, 2], &[]).unwrap(), free[..stop]);
    tiny.config["eos_token_id"] = json!(null);
    tiny.config["max_position_embeddings"] = 4.into();
    assert_eq!(continued(saved(&tiny).path(), &[1, 2], &[]).unwrap(), free[..3]);
}

#[test]
fn a_byte_order_mark_changes_nothing() {
    let folder = saved(&Tiny::new());
    let clean = continued(folder.path(), &[1, 2], &["--tokens", "4"]).unwrap();
    for path in ["config.json", "tokenizer.json"].map(|name| folder.path().join(name)) {
        fs::write(&path, format!("\u{feff}{}\r\n", fs::read_to_string(&path).unwrap())).unwrap();
    }
    assert_eq!(continued(folder.path(), &[1, 2], &["--tokens", "4"]).unwrap(), clean);
}

#[track_caller]
fn assert_refused(folder: &Path, prompt: &[usize], more: &[&str], reason: &str) {
    let error = continued(folder, prompt, more).unwrap_err();
    assert!(error.contains(reason), "no `{reason}` in: {error}");
}

#[test]
fn a_model_that_is_not_supported_is_refused_with_the_reason() {
    for (field, value, reason) in [
        ("model_type", json!("gpt2"), "the architecture \"gpt2\" is not supported"),
        ("attention_bias", json!(true), "`attention_bias`"),
        ("quantization_config", json!({"bits": 4}), "`quantization_config`"),
        ("rope_scaling", json!({"rope_type": "yarn"}), "yarn"),
        ("rope_scaling", json!({"rope_type": "llama3"}), "incomplete"),
        ("rope_scaling", json!({"partial_rotary_factor": 0.5}), "`partial_rotary_factor`"),
        ("hidden_size", json!("40"), "hidden_size: invalid type"),
        ("num_attention_heads", json!(0), "`num_attention_heads` is 0"),
        (
            "num_hidden_layers",
            json!(1u64 << 60),
            "model.layers.2.input_layernorm.weight is missing",
        ),
        (
            "intermediate_size",
            json!(64),
            "has the shape [56, 40], and config.json implies [64, 40]",
        ),
    ] {
        let mut tiny = Tiny::new();
        tiny.config[field] = value;
        assert_refused(saved(&tiny).path(), &[1], &[], reason);
    }
    assert_refused(saved(&Tiny { dtype: Dtype::I32, ..Tiny::new() }).path(), &[1], &[], "is I32");
}

#[test]
fn weights_that_are_not_finite_are_an_error() {
    for (name, value) in [
        ("model.layers.1.mlp.up_proj.weight", f32::NAN),
        ("model.layers.0.self_attn.o_proj.weight", f32::INFINITY),
        ("lm_head.weight", f32::NAN),
    ] {
        let mut tiny = Tiny::new();
        tiny.tensors.get_mut(name).unwrap().1[99] = value;
        assert_refused(saved(&tiny).path(), &[1, 2], &[], "the logits are not finite");
    }
}

#[test]
fn mistral_has_a_sliding_window_unless_the_file_turns_it_off() {
    let mut tiny = Tiny::new();
    tiny.config["model_type"] = "mistral".into();
    tiny.config["max_position_embeddings"] = 5000.into();
    assert_refused(saved(&tiny).path(), &[1; 5001], &[], "context of 4096");
    tiny.config["sliding_window"] = json!(null);
    assert_refused(saved(&tiny).path(), &[1; 5001], &[], "context of 5000");
}

#[test]
fn a_damaged_or_missing_file_is_named() {
    let folder = saved(&Tiny { shards: 2, ..Tiny::new() });
    let (folder, shard) = (folder.path(), folder.path().join("model-1.safetensors"));
    let whole = fs::read(&shard).unwrap();
    for len in [0, 5, 100, whole.len() - 1] {
        fs::write(&shard, &whole[..len]).unwrap();
        assert_refused(
            folder,
            &[1],
            &[],
            &format!("model-1.safetensors: its {len} bytes are cut short"),
        );
    }
    fs::write(&shard, "version https://git-lfs.github.com/spec/v1\n").unwrap();
    assert_refused(folder, &[1], &[], "git lfs pull");
    fs::remove_file(&shard).unwrap();
    assert_refused(folder, &[1], &[], "the shard model-1.safetensors is missing");
    assert_refused(&folder.join("absent"), &[1], &[], "neither a folder nor a hub name");
}

#[test]
fn a_prompt_or_a_split_that_cannot_be_is_refused() {
    let mut tiny = Tiny::new();
    let folder = saved(&tiny);
    assert_refused(folder.path(), &[], &[], "the prompt is empty");
    assert_refused(
        folder.path(),
        &[1; CONTEXT + 1],
        &[],
        "601 tokens, past the model's context of 600",
    );
    assert_refused(folder.path(), &[1], &["--ranks", "4"], "at most 3");
    // Only the first rank fails here, and the others must not wait for it.
    assert_refused(
        folder.path(),
        &[1, 2],
        &["--ranks", "3", "--logits", "/"],
        "file for the logits",
    );

    tiny.config["vocab_size"] = 50.into();
    for name in ["model.embed_tokens.weight", "lm_head.weight"] {
        let (shape, values) = tiny.tensors.get_mut(name).unwrap();
        shape[0] = 50;
        values.truncate(50 * shape[1]);
    }
    assert_refused(saved(&tiny).path(), &[50], &[], "gave the id 50, and the model has 50");
}

/// The text is that of `transformers` in f32, as `reference.py` prints it.
#[test]
#[ignore = "it downloads 270 MB from the Hugging Face hub; `cargo xtask llama` runs it"]
fn the_real_model_continues_as_the_reference_does() {
    let (prompt, text) = include_str!("reference.txt").split_once('\n').unwrap();
    for ranks in ["1", "3"] {
        assert_eq!(run(&["--prompt", prompt, "--tokens", "12", "--ranks", ranks]).unwrap(), text);
    }
    let (offline, empty) = (("HF_HUB_OFFLINE", "1"), tempdir().unwrap());
    assert_eq!(run_with(&[offline], &["--prompt", prompt, "--tokens", "12"]).unwrap(), text);
    let error = run_with(&[offline, ("HF_HUB_CACHE", empty.path().to_str().unwrap())], &[]);
    assert!(error.unwrap_err().contains("did not give its config.json"));
}
