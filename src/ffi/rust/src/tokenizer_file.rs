//! Reads a tokenizer.json into the pipeline that Transformers would build from it.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::guard::Result;
use crate::tokenizer::ffi::TokenizerClass;

type Members<'a> = BTreeMap<String, &'a RawValue>;

pub struct Pipeline {
    pub tokenizer: tokenizers::Tokenizer,
    /// Whether the caller must prepend a space to a sequence, as SentencePiece does. The crate
    /// would prepend one to every separately encoded range.
    pub needs_prefix_space: bool,
}

pub fn read(file: &str, class: &TokenizerClass) -> Result<Pipeline> {
    // The crate upgrades old files through a JSON tree. The vocabulary and merges are nearly all of
    // a file, so they bypass that step as raw text.
    let mut members: Members = serde_json::from_str(file)?;
    let model = members.remove("model").ok_or("it has no \"model\"")?;
    let mut model: Members = serde_json::from_str(model.get())?;
    let mut vocab_and_merges = String::new();
    let is_bpe = model.contains_key("merges");
    if let (true, Some(vocab)) = (is_bpe, model.get("vocab")) {
        vocab_and_merges = format!(
            "\"vocab\":{vocab},\"merges\":{},",
            format_merges(model["merges"])?
        );
        model.retain(|key, _| key != "vocab" && key != "merges");
    }
    let is_unigram = !is_bpe
        && model
            .get("vocab")
            .is_some_and(|vocab| vocab.get().starts_with('['));
    if is_unigram && let Some(vocab) = model.remove("vocab") {
        vocab_and_merges = format!("\"vocab\":{vocab},");
    }

    let mut root = serde_json::to_value(members)?;
    root["model"] = serde_json::to_value(model)?;
    if is_bpe {
        root["model"]["type"] = json!("BPE");
        root["model"]["dropout"] = Value::Null;
    }
    if is_unigram {
        root["model"]["type"] = json!("Unigram");
    }
    root["padding"] = Value::Null;
    root["truncation"] = Value::Null;
    apply_class_overrides(&mut root, class);
    if class.adds_lowercase {
        let mut steps = vec![json!({"type": "Lowercase"})];
        steps.extend(Some(root["normalizer"].take()).filter(|step| !step.is_null()));
        root["normalizer"] = json!({"type": "Sequence", "normalizers": steps});
    }
    // Special tokens are matched before normalization.
    for token in root["added_tokens"].as_array_mut().into_iter().flatten() {
        if token["special"] == true {
            token["normalized"] = json!(false);
        }
    }

    tokenizers::canonicalize_value(&mut root)?;
    let needs_prefix_space = root.pointer("/piece_normalizer/prepend") == Some(&json!("first"));
    if needs_prefix_space {
        root["piece_normalizer"]["prepend"] = json!("never");
    }

    let model = root.as_object_mut().and_then(|root| root.remove("model"));
    let (model, root) = (model.unwrap_or_default().to_string(), root.to_string());
    let upgraded_json = format!(
        "{{\"model\":{{{vocab_and_merges}{},{}",
        &model[1..],
        &root[1..]
    );
    Ok(Pipeline {
        tokenizer: tokenizers::from_json(&upgraded_json)?,
        needs_prefix_space,
    })
}

/// Writes each merge as `["a","b"]`. Old files have `"a b"`.
fn format_merges(merges: &RawValue) -> Result<String> {
    let mut list = String::from("[");
    for merge in serde_json::from_str::<Vec<&RawValue>>(merges.get())? {
        let merge = merge.get();
        if merge.starts_with("\"#version") {
            continue;
        }
        if list.len() > 1 {
            list.push(',');
        }
        match merge.split_once(' ') {
            Some((left, right)) if merge.starts_with('"') => {
                list.extend(["[", left, "\",\"", right, "]"]);
            }
            _ => list.push_str(merge),
        }
    }
    Ok(list + "]")
}

/// Transformers 5 rebuilds these steps from the class and ignores the file's. Only known
/// configurations are replaced, since some models declare the wrong class.
fn apply_class_overrides(root: &mut Value, class: &TokenizerClass) {
    let steps = &root["pre_tokenizer"]["pretokenizers"];
    if class.name == "GPT2Tokenizer"
        && steps[0]["type"] == "Digits"
        && steps[1]["type"] == "ByteLevel"
    {
        root["pre_tokenizer"] = steps[1].clone();
    }
    if ["BertTokenizer", "DistilBertTokenizer", "MPNetTokenizer"].contains(&class.name.as_str())
        && root["normalizer"]["type"] == "BertNormalizer"
        && let Ok(lowercase) = class.do_lower_case.parse::<bool>()
    {
        root["normalizer"]["lowercase"] = json!(lowercase);
    }
    if class.name == "XLMRobertaTokenizer" && root["model"]["type"] == "Unigram" {
        let scheme = if class.add_prefix_space {
            "always"
        } else {
            "never"
        };
        root["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": [
            {"type": "WhitespaceSplit"},
            {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": true},
        ]});
    }
    if class.name == "LlamaTokenizer" && root["model"]["byte_fallback"] == true {
        let scheme = match (class.add_prefix_space, class.legacy) {
            (false, _) => "never",
            (true, false) => "first",
            (true, true) => "always",
        };
        root["normalizer"] = Value::Null;
        root["pre_tokenizer"] = json!({
            "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false,
        });
    }
}
