//! OpenRouter's `reasoning_details`: blocks that arrive in fragments and must go back exactly as they were signed.

use serde_json::Value;

use crate::model::message::nonempty;

/// The field of a block that is streamed in pieces. Other kinds of block arrive whole.
fn streamed_field(detail: &Value) -> Option<&'static str> {
    match detail["type"].as_str()? {
        "reasoning.text" => Some("text"),
        "reasoning.summary" => Some("summary"),
        _ => None,
    }
}

/// The part of a fragment that a person can read.
pub fn readable(detail: &Value) -> Option<&str> {
    nonempty(&detail[streamed_field(detail)?])
}

/// Adds a fragment to the last block if it continues that block, and as a new block if not. Returns the bytes added.
pub fn join(details: &mut Vec<Value>, fragment: &Value) -> usize {
    if let Some(field) = streamed_field(fragment)
        && let Some(last) = details.last_mut().filter(|last| continues(last, fragment))
        && let (Some(block), Some(pieces)) = (last.as_object_mut(), fragment.as_object())
    {
        let mut added = 0;
        for (key, piece) in pieces {
            match block.get_mut(key) {
                Some(Value::String(text)) if key == field => {
                    let piece = piece.as_str().unwrap_or_default();
                    text.push_str(piece);
                    added += piece.len();
                }
                Some(known) if *known == *piece || !(known.is_null() || *known == "") => {}
                _ => {
                    added += key.len() + piece.to_string().len();
                    block.insert(key.clone(), piece.clone());
                }
            }
        }
        return added;
    }
    details.push(fragment.clone());
    fragment.to_string().len()
}

fn continues(block: &Value, fragment: &Value) -> bool {
    let agree = |key: &str| block[key].is_null() || fragment[key].is_null() || block[key] == fragment[key];
    // A signature closes its block: more text under it would make it invalid.
    let open = match (nonempty(&block["signature"]), nonempty(&fragment["signature"])) {
        (None, _) => true,
        (Some(old), Some(new)) => old == new,
        (Some(_), None) => readable(fragment).is_none(),
    };
    block["type"] == fragment["type"] && agree("index") && agree("id") && open
}

/// Whether a block can be sent back. Anthropic rejects unsigned text, which a reply that was cut short leaves behind.
pub fn is_accepted_back(detail: &Value, claude: bool) -> bool {
    let anthropic = claude || detail["format"].as_str().is_some_and(|format| format.starts_with("anthropic"));
    !(anthropic && detail["type"] == "reasoning.text" && nonempty(&detail["signature"]).is_none())
}
