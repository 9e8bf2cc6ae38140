//! The difference between two versions of a file, as unified hunks.

use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, DiffTag};

const MAX_DIFF_TIME: Duration = Duration::from_millis(500);

/// Past its time limit the difference is still true, only not the shortest.
pub fn compare(old: &[impl AsRef<[u8]>], new: &[impl AsRef<[u8]>]) -> Vec<DiffOp> {
    // The algorithm is slow to compile, and would be compiled again for each type of item.
    let old: Vec<&[u8]> = old.iter().map(AsRef::as_ref).collect();
    let new: Vec<&[u8]> = new.iter().map(AsRef::as_ref).collect();
    similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + MAX_DIFF_TIME))
}

#[derive(Default)]
pub struct Diff {
    pub hunks: String,
    pub added: usize,
    pub removed: usize,
}

impl Diff {
    /// Compares bytes, and ends lines at `\n` alone, so that no change is lost in decoding or poses as two lines.
    pub fn between(old: &[u8], new: &[u8]) -> Self {
        Self::with_context(old, new, 3)
    }

    /// Each hunk has this many unchanged lines around its changes.
    pub fn with_context(old: &[u8], new: &[u8], lines: usize) -> Self {
        let [old, new] = [old, new].map(|bytes| bytes.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
        let mut diff = Self::default();
        for hunk in similar::group_diff_ops(compare(&old, &new), lines) {
            diff.hunks += &format!("@@ -{} +{} @@\n", span(&hunk, DiffOp::old_range), span(&hunk, DiffOp::new_range));
            for op in &hunk {
                if op.tag() == DiffTag::Equal {
                    diff.push(' ', &old[op.old_range()]);
                } else {
                    diff.removed += diff.push('-', &old[op.old_range()]);
                    diff.added += diff.push('+', &new[op.new_range()]);
                }
            }
        }
        diff
    }

    /// Adds the lines under this sign, and gives their number.
    fn push(&mut self, sign: char, lines: &[&[u8]]) -> usize {
        for line in lines {
            let end = if line.ends_with(b"\n") { "" } else { "\n\\ No newline at end of file\n" };
            self.hunks += &format!("{sign}{}{end}", String::from_utf8_lossy(line));
        }
        lines.len()
    }
}

/// The first line and the number of lines on one side of a hunk, as its header gives them.
fn span(hunk: &[DiffOp], side: fn(&DiffOp) -> std::ops::Range<usize>) -> String {
    let start = hunk.iter().map(side).find(|lines| !lines.is_empty()).map_or(0, |lines| lines.start + 1);
    let length: usize = hunk.iter().map(|op| side(op).len()).sum();
    format!("{start},{length}")
}
