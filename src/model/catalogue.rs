//! Reads a service's list of models, in which each server keeps a model's limits somewhere else.

use serde_json::Value;

/// How many names are offered for one that is unknown.
const NEAREST: usize = 3;

/// What a service says of one model. Any of it may be missing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ModelInfo {
    pub context_size: Option<u64>,
    pub max_output_tokens: Option<u64>,
    pub adaptive_thinking: Option<bool>,
    pub vision: Option<bool>,
}

impl ModelInfo {
    pub fn read(entry: &Value) -> Self {
        let positive = |value: &Value| value.as_u64().filter(|size| *size > 0);
        // Not llama.cpp's `n_ctx_train`, which is often far more than the server was started with.
        let sizes = [
            &entry["context_length"],
            &entry["top_provider"]["context_length"],
            &entry["max_input_tokens"],
            &entry["context_window"],
            &entry["max_context_length"],
            &entry["max_model_len"],
            &entry["meta"]["n_ctx"],
        ];
        let thinking = &entry["capabilities"]["thinking"];
        let supported = [&thinking["types"]["adaptive"]["supported"], &thinking["supported"], thinking];
        let inputs = entry["architecture"]["input_modalities"].as_array();
        let sees = [&entry["capabilities"]["image_input"]["supported"], &entry["capabilities"]["vision"]];
        Self {
            vision: inputs.map(|inputs| inputs.contains(&"image".into())).or(sees.into_iter().find_map(Value::as_bool)),
            context_size: sizes.into_iter().filter_map(positive).min(),
            max_output_tokens: positive(&entry["max_tokens"])
                .or(positive(&entry["top_provider"]["max_completion_tokens"])),
            adaptive_thinking: supported.into_iter().find_map(Value::as_bool),
        }
    }
}

pub fn find<'a>(entries: &'a [Value], model: &str) -> Option<&'a Value> {
    let named = |name: &str| entries.iter().find(|entry| entry["id"] == name);
    // OpenRouter does not list routing variants such as `:nitro`.
    named(model).or_else(|| named(model.rsplit_once(':')?.0)).or(match entries {
        // llama.cpp serves its one model under any name.
        [only] if only["meta"].is_object() => Some(only),
        _ => None,
    })
}

/// From Ollama's list of the models that are loaded, where a name with no tag has gained `:latest`.
pub fn loaded_size(loaded: &Value, model: &str) -> Option<u64> {
    let mut entries = loaded["models"].as_array()?.iter();
    let entry = entries.find(|entry| is_name_of(&entry["name"], model) || is_name_of(&entry["model"], model))?;
    entry["context_length"].as_u64().filter(|size| *size > 0)
}

fn is_name_of(name: &Value, model: &str) -> bool {
    name.as_str().is_some_and(|name| name == model || name.strip_suffix(":latest") == Some(model))
}

/// The models that can still be used, in alphabetical order. A service may go on listing one that it has shut down.
pub fn names(entries: &[Value]) -> Vec<String> {
    let today = jiff::Timestamp::now().strftime("%Y-%m-%d").to_string();
    let current = entries.iter().filter(|entry| !is_retired(entry, &today));
    let mut names: Vec<String> = current.filter_map(|entry| Some(entry["id"].as_str()?.to_owned())).collect();
    names.sort();
    names
}

fn is_retired(entry: &Value, today: &str) -> bool {
    let mut dates = [&entry["shutdown_date"], &entry["retires_at"]].into_iter().filter_map(Value::as_str);
    entry["lifecycle"] == "retired" || dates.any(|date| date <= today)
}

/// The names most like `model`, the likest first.
pub fn nearest(mut names: Vec<String>, model: &str) -> Vec<String> {
    let likeness = |name: &String| strsim::sorensen_dice(name, model) + strsim::jaro_winkler(name, model);
    // Among equals the later name wins, which is usually the newer model.
    names.sort_by(|a, b| likeness(b).total_cmp(&likeness(a)).then_with(|| b.cmp(a)));
    names.truncate(NEAREST);
    names
}
