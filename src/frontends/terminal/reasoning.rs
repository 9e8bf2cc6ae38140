//! The model's reasoning, dimmed: its latest line while it thinks, and afterwards its start, or all of it if verbose.

use super::line::{DIM, Line};
use crate::common::text::{clip, count};

/// What stays on the screen unless verbose.
const BRIEF_LINES: usize = 3;
const BRIEF_CHARS: usize = 300;

#[derive(Default)]
pub struct Reasoning(String);

impl Reasoning {
    pub fn push(&mut self, text: &str) {
        self.0.push_str(text);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn preview(&self, width: usize) -> Option<Line> {
        Some(margin().with(DIM, self.0.trim_end().lines().next_back()?).clip(width))
    }

    pub fn finish(&mut self, width: usize, verbose: bool) -> Vec<Line> {
        let text = std::mem::take(&mut self.0);
        let mut lines: Vec<String> = text.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect();
        if !verbose {
            let hidden = lines.split_off(BRIEF_LINES.min(lines.len())).len();
            for line in &mut lines {
                *line = clip(line, BRIEF_CHARS);
            }
            if hidden > 0 {
                lines.push(format!("… {} not shown", count(hidden, "line")));
            }
        }
        lines.iter().flat_map(|line| Line::new(DIM, line).wrap(&margin(), &margin(), width)).collect()
    }
}

fn margin() -> Line {
    Line::new(DIM, "┆ ")
}
