//! The few tones in which the rest of the program speaks, and the style of each.

use anstyle::Style;

use super::line::{BAD, BOLD, DIM, GOOD, PLAIN, WARN};
use crate::policy::Verdict;

/// How a piece of text should come across.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Dim,
    Bold,
    Good,
    Warn,
    Bad,
}

impl Tone {
    pub(super) fn style(self) -> Style {
        match self {
            Self::Plain => PLAIN,
            Self::Dim => DIM,
            Self::Bold => BOLD,
            Self::Good => GOOD,
            Self::Warn => WARN,
            Self::Bad => BAD,
        }
    }
}

impl From<Verdict> for Tone {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Allow => Self::Good,
            Verdict::Ask => Self::Warn,
            Verdict::Deny | Verdict::Terminate => Self::Bad,
        }
    }
}
