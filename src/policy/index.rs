//! Narrows a long list of rules to those that could match a call, in one pass over one argument.
//!
//! Most patterns hold a literal, a piece of text without which they cannot match. The index knows rules only by their
//! places in the list.
//!
//! Invariant: a rule is skipped only if it would not have matched, and the rest are tried in their order.

use std::collections::HashMap;

use aho_corasick::AhoCorasick;

/// Fewer rules are as quickly tried one by one.
const MIN_RULES: usize = 16;
/// Bounds how many literals can end at one place of a text.
const MAX_LITERAL: usize = 48;
/// A set of rules has one bit for each, in blocks of this many.
const BLOCK: usize = u64::BITS as usize;

/// Text that an argument must hold for a rule to match.
pub struct Need<'a> {
    argument: &'a str,
    literal: &'a [u8],
}

impl<'a> Need<'a> {
    /// Gives nothing for an empty literal, which every text holds.
    pub fn new(argument: &'a str, literal: &'a [u8]) -> Option<Self> {
        let literal = &literal[literal.len().saturating_sub(MAX_LITERAL)..];
        (!literal.is_empty()).then_some(Self { argument, literal })
    }
}

/// The literals that one tool's rules need in one argument.
#[derive(Debug)]
pub struct Index {
    /// The argument in which the most rules need a literal.
    pub argument: String,
    literals: AhoCorasick,
    /// For each literal, the places of the rules that need it.
    needing: Vec<Vec<usize>>,
    /// A bit for each rule that needs none.
    always: Vec<u64>,
}

impl Index {
    /// Takes what each rule needs, in the rules' order. Gives nothing if too few rules would gain by an index.
    pub fn new<'a>(needs: impl ExactSizeIterator<Item = Option<Need<'a>>> + Clone) -> Option<Self> {
        let mut uses = HashMap::<&str, usize>::new();
        for need in needs.clone().flatten() {
            *uses.entry(need.argument).or_default() += 1;
        }
        let (argument, count) = uses.into_iter().max_by_key(|(_, count)| *count)?;
        if count < MIN_RULES {
            return None;
        }
        let mut needing = HashMap::<&[u8], Vec<usize>>::new();
        let mut always = vec![0; needs.len().div_ceil(BLOCK)];
        for (place, need) in needs.enumerate() {
            match need {
                Some(need) if need.argument == argument => needing.entry(need.literal).or_default().push(place),
                _ => always[place / BLOCK] |= 1 << (place % BLOCK),
            }
        }
        let (literals, needing): (Vec<_>, _) = needing.into_iter().unzip();
        let literals = AhoCorasick::new(literals).ok()?;
        Some(Self { argument: argument.to_owned(), literals, needing, always })
    }

    /// Calls `test` with the place of each rule that could match `text`, in order, until it gives something.
    pub fn find_map<T>(&self, text: &str, mut test: impl FnMut(usize) -> Option<T>) -> Option<T> {
        for (block, mut bits) in self.candidates(text).into_iter().enumerate() {
            while bits != 0 {
                if let Some(found) = test(block * BLOCK + bits.trailing_zeros() as usize) {
                    return Some(found);
                }
                // This clears the lowest bit that is set.
                bits &= bits - 1;
            }
        }
        None
    }

    /// A bit for each rule that could match `text`.
    fn candidates(&self, text: &str) -> Vec<u64> {
        let mut bits = self.always.clone();
        for found in self.literals.find_overlapping_iter(text) {
            for place in &self.needing[found.pattern()] {
                let bit = 1 << (place % BLOCK);
                // The literal has been found before, so all of its rules are marked already.
                if bits[place / BLOCK] & bit != 0 {
                    break;
                }
                bits[place / BLOCK] |= bit;
            }
        }
        bits
    }
}
