//! Shows tool calls: one line for each, with its output, its diff or the reason for its refusal below.

use std::collections::VecDeque;

use anstyle::Style;

use super::canvas::Canvas;
use super::diff;
use super::line::{ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN, block, spaces};
use crate::common::call::{Call, UPDATE_PLAN};
use crate::common::text::count;
use crate::host::Output;
use crate::policy::Verdict;

/// The lines of a command's output that are in view while it runs, and that stay when it ends.
const WINDOW: usize = 6;
/// The lines of a command's output that a transcript takes before it skips to the last ones.
const TRANSCRIPT_LINES: usize = 200;
/// Output with no line ends is broken at about this many bytes.
const LONGEST_LINE: usize = 4096;
const DIFF_ROWS: usize = 40;
const WIDEST_HEADLINE: usize = 200;

/// The calls that have been settled and have no result yet.
#[derive(Default)]
pub struct Calls {
    pub verbose: bool,
    open: Vec<PendingCall>,
    /// The call that the latest streamed output belongs to.
    streaming_call: Option<String>,
}

#[derive(Default)]
struct PendingCall {
    id: String,
    tool: String,
    subject: String,
    verdict: String,
    refused: bool,
    /// The line of output that has not ended yet.
    partial: String,
    /// The latest lines that were not streamed, and how many came before them.
    tail: VecDeque<String>,
    skipped: usize,
    streamed: usize,
}

impl Calls {
    pub fn any_running(&self) -> bool {
        self.running_tool().is_some()
    }

    pub fn running_tool(&self) -> Option<&str> {
        self.open.iter().find(|call| !call.refused).map(|call| &*call.tool)
    }

    /// Takes in a verdict. A refusal is printed at once, and any other call when it has output or a result.
    pub fn settle(&mut self, canvas: &mut Canvas, id: String, call: &Call, verdict: Verdict, why: &str, asked: bool) {
        let word = match verdict {
            Verdict::Allow => "allowed",
            Verdict::Ask => "needs approval",
            Verdict::Deny => "denied",
            Verdict::Terminate => "terminated",
        };
        let tool = call.tool.clone();
        let refused = verdict != Verdict::Allow;
        // A sub-agent's call has the id of its `delegate` call, a slash, and an id of its own.
        let is_parent = |open: &PendingCall| id.strip_prefix(&open.id).is_some_and(|rest| rest.starts_with('/'));
        let tool = if self.open.iter().any(is_parent) { format!("↳ {tool}") } else { tool };
        let subject = call.subject().trim().replace('\n', " ⏎ ");
        let verdict = format!("{word}{}", if asked { " by you" } else { "" });
        let call = PendingCall { id, tool, subject, verdict, refused, ..PendingCall::default() };
        if call.refused {
            canvas.add([call.headline("✗", BAD, "", canvas.width())]);
            canvas.add(block(&gutter(), PLAIN, why, canvas.width()));
            self.streaming_call = None;
        }
        self.open.push(call);
    }

    pub fn output(&mut self, canvas: &mut Canvas, id: &str, text: &str) {
        let Some(call) = self.open.iter_mut().find(|call| call.id == id) else { return };
        for piece in text.split_inclusive('\n') {
            call.partial.push_str(piece);
            if piece.ends_with('\n') || call.partial.len() > LONGEST_LINE {
                call.end_line(canvas, self.verbose, &mut self.streaming_call);
            }
        }
    }

    pub fn finish(&mut self, canvas: &mut Canvas, id: &str, tool: String, output: &Output) {
        let at = self.open.iter().position(|call| call.id == id);
        let mut call = at.map_or_else(|| PendingCall { tool, ..PendingCall::default() }, |at| self.open.remove(at));
        if call.refused {
            return;
        }
        let went_well = output.ok && !output.has_refused_changes;
        let (mark, style) = if went_well { ("✓", GOOD) } else { ("✗", WARN) };
        let refusal = if output.has_refused_changes { ", changes refused" } else { "" };
        self.close(canvas, &mut call, mark, style, &format!("{}{refusal}", output.summary));
        let width = canvas.width();
        if call.tool == UPDATE_PLAN && output.ok {
            canvas.add(output.content.lines().skip(1).flat_map(|step| checklist_rows(step, width)));
        } else if self.verbose && call.streamed == 0 {
            canvas.add(output.content.lines().flat_map(|line| output_rows(line, width)));
        }
        let mut rows = diff::rows(output.diff.as_deref().unwrap_or_default(), &spaces(4), width);
        if !self.verbose && rows.len() > DIFF_ROWS + 1 {
            let cut = rows.drain(DIFF_ROWS..).count();
            rows.push(omission(&spaces(4), cut, width));
        }
        canvas.add(rows);
    }

    /// Closes the calls that will get no result.
    pub fn abandon(&mut self, canvas: &mut Canvas) {
        for mut call in std::mem::take(&mut self.open).into_iter().filter(|call| !call.refused) {
            self.close(canvas, &mut call, "✗", WARN, "interrupted");
        }
    }

    fn close(&mut self, canvas: &mut Canvas, call: &mut PendingCall, mark: &str, style: Style, summary: &str) {
        if !call.partial.is_empty() {
            call.end_line(canvas, self.verbose, &mut self.streaming_call);
        }
        let width = canvas.width();
        let mut rows = Vec::new();
        if call.skipped > 0 {
            rows.push(omission(&gutter(), call.skipped, width));
        }
        rows.extend(call.tail.iter().map(|line| window_row(line, width)));
        let follows_output = self.streaming_call.take().is_some_and(|id| id == call.id);
        rows.insert(if follows_output { rows.len() } else { 0 }, call.headline(mark, style, summary, width));
        canvas.add(rows);
    }

    /// The running calls, each with the last of its output.
    pub fn live(&self, width: usize) -> Vec<Line> {
        let mut rows = Vec::new();
        for call in self.open.iter().filter(|call| !call.refused) {
            if self.streaming_call.as_ref() != Some(&call.id) {
                rows.push(call.headline("●", ACCENT, "", width));
            }
            let lines = call.tail.iter().chain(Some(&call.partial).filter(|line| !line.is_empty()));
            rows.extend(lines.map(|line| window_row(line, width)));
        }
        rows
    }
}

impl PendingCall {
    fn end_line(&mut self, canvas: &mut Canvas, verbose: bool, streaming_call: &mut Option<String>) {
        let line = std::mem::take(&mut self.partial).lines().next().unwrap_or_default().to_owned();
        let wanted = verbose || (!canvas.is_terminal() && self.streamed < TRANSCRIPT_LINES);
        if wanted && self.tail.is_empty() && !canvas.is_backed_up() {
            if streaming_call.as_ref() != Some(&self.id) {
                *streaming_call = Some(self.id.clone());
                canvas.add([self.headline("●", ACCENT, "", canvas.width())]);
            }
            canvas.add(output_rows(&line, canvas.width()));
            self.streamed += 1;
        } else {
            self.tail.push_back(line);
            if self.tail.len() > WINDOW {
                self.tail.pop_front();
                self.skipped += 1;
            }
        }
    }

    /// The subject gives way first, so that no subject can push the verdict out of sight.
    fn headline(&self, mark: &str, style: Style, summary: &str, width: usize) -> Line {
        let width = width.min(WIDEST_HEADLINE);
        let head = Line::new(style, mark).with(PLAIN, " ").with(BOLD, &self.tool).clip(width / 2);
        let subject = if self.subject.is_empty() { Line::default() } else { spaces(1).with(PLAIN, &self.subject) };
        let mut tail = headline_tail(style, &[&self.verdict, summary]);
        // Where room is short, "allowed" goes first, since the tick says as much.
        if style == GOOD && self.verdict == "allowed" && head.width() + subject.width() + tail.width() > width {
            tail = headline_tail(style, &[summary]);
        }
        let room = width.saturating_sub(head.width() + tail.width()).max(width / 4);
        head.then(&subject.clip(room)).then(&tail).clip(width)
    }
}

/// The end of a headline. It is dimmed unless the call has gone wrong.
fn headline_tail(style: Style, parts: &[&str]) -> Line {
    let shade = if style == BAD || style == WARN { style } else { DIM };
    let mut tail = Line::default();
    for part in parts.iter().filter(|part| !part.is_empty()) {
        tail.push(DIM, " · ");
        tail.push(shade, part);
    }
    tail
}

fn gutter() -> Line {
    Line::new(DIM, "  │ ")
}

fn output_rows(line: &str, width: usize) -> Vec<Line> {
    Line::new(DIM, line).fold(&gutter(), &gutter(), width)
}

fn checklist_rows(step: &str, width: usize) -> Vec<Line> {
    let style = match step.get(..3) {
        Some("[x]") => DIM,
        Some("[>]") => BOLD,
        _ => PLAIN,
    };
    Line::new(style, step).wrap(&spaces(2), &spaces(6), width)
}

fn window_row(line: &str, width: usize) -> Line {
    gutter().with(DIM, line.trim_end_matches('\r')).clip(width)
}

fn omission(margin: &Line, lines: usize, width: usize) -> Line {
    margin.clone().with(DIM, &format!("… {} not shown (`verbose` shows all)", count(lines, "line"))).clip(width)
}
