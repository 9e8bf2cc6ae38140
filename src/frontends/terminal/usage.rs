//! Counts of tokens and the share of the context, in short words.

/// A count such as `950`, `12.3k` or `1.05M`.
pub fn tokens(n: u64) -> String {
    match n {
        ..1000 => n.to_string(),
        1000..1_000_000 => format!("{:.1}k", n as f64 / 1e3),
        _ => format!("{:.2}M", n as f64 / 1e6),
    }
}

/// Says how full the context is, from the tokens that are used and those that fit, if that is known.
pub fn describe_context((used, size): (u64, Option<u64>)) -> String {
    match size {
        Some(size) => format!("context {}% of {}", used.saturating_mul(100).div_ceil(size.max(1)), tokens(size)),
        None => format!("context {}", tokens(used)),
    }
}
