//! Finds the backreferences that the backtracking engine would read otherwise than ECMA-262 does.
//!
//! In ECMA-262 each round of a repeat forgets the groups of the last, a round that matches nothing is dropped, and a
//! lookbehind runs backwards. The engine does none of these, so a group may hold other text there.

use super::parse::Regex;

#[derive(Clone, Copy, Default)]
struct Enclosing {
    repeat: bool,
    lookbehind: bool,
}

/// The number of the first group that is referred to where the two could differ on its text.
pub fn unreliable(tree: &Regex) -> Option<usize> {
    visit(tree, Enclosing::default(), &mut Vec::new()).err()
}

/// `reliable` has an entry for each group opened so far.
fn visit(node: &Regex, inside: Enclosing, reliable: &mut Vec<bool>) -> Result<(), usize> {
    let own = reliable.len();
    let mut within = inside;
    match node {
        Regex::Backreference(group) if inside.lookbehind || reliable.get(group - 1) != Some(&true) => {
            return Err(*group);
        }
        Regex::Capture(_) => reliable.push(false),
        Regex::Repeat { max, .. } => within.repeat |= max.is_none_or(|max| max > 1),
        Regex::Look { behind, .. } => within.lookbehind |= behind,
        _ => {}
    }
    let spoils = match node {
        Regex::Alternation(_) => inside.repeat,
        Regex::Repeat { inner, min, .. } => (inside.repeat && *min == 0) || may_be_empty(inner),
        // Only the first match of a lookahead counts, and empty rounds change which one that is.
        Regex::Look { inner, behind, negated } => *behind || *negated || has_empty_round(inner),
        _ => false,
    };
    for child in node.children() {
        let first = reliable.len();
        visit(child, within, reliable)?;
        if spoils {
            reliable[first..].fill(false);
        }
    }
    if let Regex::Capture(_) = node {
        reliable[own] = true;
    }
    Ok(())
}

fn may_be_empty(node: &Regex) -> bool {
    match node {
        Regex::Char(_) | Regex::Class(_) => false,
        Regex::Repeat { min: 0, .. } | Regex::Look { .. } => true,
        Regex::Alternation(choices) => choices.iter().any(may_be_empty),
        _ => node.children().iter().all(may_be_empty),
    }
}

fn has_empty_round(node: &Regex) -> bool {
    matches!(node, Regex::Repeat { inner, .. } if may_be_empty(inner)) || node.children().iter().any(has_empty_round)
}
