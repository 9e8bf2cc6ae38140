//! A draft's review, for the person and as JSON.
//!
//! Invariant: whatever the model wrote is quoted as its own, and every other line says what Progent has found itself.

use std::io;
use std::path::Path;

use serde_json::{Value, json};

use super::{Page, Screen, Tone};
use crate::changes::{Difference, Obstacle, ProposedFile};
use crate::common::diff::Diff;
use crate::common::text::{clip, count, one_line};
use crate::drafts::{Choice, Draft, RepositoryReview, Review, Source, Summary};
use crate::gate::Waiting;
use crate::host::Question;
use crate::model::task_policy::is_lock_file;

const TEST_FOLDERS: [&str; 5] = ["test", "tests", "spec", "__tests__", "testdata"];
pub const MAX_NAMED: usize = 20;

/// One line of the list.
pub fn entry(summary: &Summary, review: &Review) -> Value {
    json!({
        "id": review.draft.id,
        "state": summary.state,
        "request": summary.request,
        "files": Vec::from_iter(review.proposal.files.iter().map(|file| &file.path)),
        "waiting": waiting_as_json(&summary.waiting),
        "cost": summary.cost,
    })
}

pub fn unreadable(draft: &Draft, error: &io::Error) -> Value {
    json!({"id": draft.id, "state": "unreadable", "request": error.to_string(), "files": [], "waiting": [], "cost": null})
}

pub fn show_entry(entry: &Value, screen: &Screen) {
    let text = |name: &str| entry[name].as_str().unwrap_or_default();
    let length = |name: &str| entry[name].as_array().map_or(0, Vec::len);
    let mut facts = vec![count(length("files"), "file")];
    if length("waiting") > 0 {
        facts.push(count(length("waiting"), "question"));
    }
    if let Some(cost) = entry["cost"].as_f64() {
        facts.push(format!("${cost:.2}"));
    }
    screen.spans(&[
        (Tone::Bold, text("id")),
        (tone_of(text("state")), &format!("  {:<11}  ", text("state"))),
        (Tone::Plain, &clip(text("request").lines().next().unwrap_or_default(), 60)),
        (Tone::Dim, &format!("  {}", facts.join(", "))),
    ]);
}

fn tone_of(state: &str) -> Tone {
    match state {
        "ready" => Tone::Good,
        "running" => Tone::Plain,
        _ => Tone::Warn,
    }
}

fn diff_of(difference: &Difference) -> Diff {
    difference.texts.as_ref().map(|[old, new]| Diff::between(old, new)).unwrap_or_default()
}

fn needs_word(file: &ProposedFile) -> bool {
    !file.marks.is_empty() || file.obstacle.is_some()
}

/// Those that need the person's word come first, and those that are folded last.
fn in_order(review: &Review) -> Vec<&ProposedFile> {
    let mut files = Vec::from_iter(&review.proposal.files);
    files.sort_by_key(|file| (!needs_word(file), is_folded(file)));
    files
}

/// Tests and lock files are listed without their diffs, unless they need the person's word.
fn is_folded(file: &ProposedFile) -> bool {
    let path = Path::new(&file.path);
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_test = path.iter().rev().skip(1).any(|folder| TEST_FOLDERS.iter().any(|name| folder == *name))
        || stem.starts_with("test_")
        || ["_test", ".test", "_spec", ".spec"].iter().any(|end| stem.ends_with(end));
    !needs_word(file) && (is_test || is_lock_file(&file.path))
}

/// The whole review as JSON.
pub fn whole(summary: &Summary, review: &Review) -> Value {
    let commits = review.repositories.iter().flat_map(|it| &it.drafted.commits);
    let mut all = entry(summary, review);
    all["account"] = json!(summary.account);
    all["commits"] = commits.map(|(id, message)| json!({"id": id, "message": message})).collect();
    all["changes"] = in_order(review).into_iter().map(file_as_json).collect();
    all["repositories"] = review.repositories.iter().map(repository_as_json).collect();
    all["never_applied"] = json!(never_applied(review));
    all
}

fn file_as_json(file: &ProposedFile) -> Value {
    let (conflict, refused) = match &file.obstacle {
        Some(Obstacle::Conflict(why)) => (Some(*why), None),
        Some(Obstacle::Refused(why)) => (None, Some(why)),
        None => (None, None),
    };
    json!({
        "path": file.path, "change": file.difference.summary, "marked": !file.marks.is_empty(), "reasons": file.marks,
        "conflict": conflict, "refused": refused, "diff": diff_of(&file.difference).hunks,
    })
}

fn repository_as_json(it: &RepositoryReview) -> Value {
    let differences = it.differences.iter();
    let differences = differences.map(|it| json!({"path": it.path, "change": it.summary, "diff": diff_of(it).hunks}));
    json!({
        "folder": it.name, "moves": it.drafted.moves(), "marked": !it.marks.is_empty(), "reasons": it.marks,
        "refused": it.denial, "left_out": it.left_out, "only_in_git": Vec::from_iter(differences),
        "as_in_workspace": it.as_in_workspace,
    })
}

/// Sentences on what stays behind whatever the person says.
pub fn never_applied(review: &Review) -> Vec<String> {
    let output = &review.proposal.output;
    let mut all = Vec::new();
    if !output.is_empty() {
        all.push(format!("Build output is never applied: {}.", some_of(output)));
    }
    for repository in review.repositories.iter().filter(|it| it.drafted.has_other_settings) {
        all.push(format!(
            "The draft changed the settings or hooks in {}, which are never applied.",
            one_line(&repository.name)
        ));
    }
    all
}

fn some_of(names: &[String]) -> String {
    let mut shown = Vec::from_iter(names.iter().take(MAX_NAMED).map(|name| one_line(name)));
    if names.len() > MAX_NAMED {
        shown.push(format!("and {} more", names.len() - MAX_NAMED));
    }
    shown.join(", ")
}

/// `command` is how the person spells `progent drafts` here.
pub fn lay_out(page: &mut Page, summary: &Summary, review: &Review, unfolds: bool, command: &str) {
    let id = &review.draft.id;
    let cost = summary.cost.map(|cost| format!(", ${cost:.2}")).unwrap_or_default();
    let facts = format!("  {}{cost}", count(review.proposal.files.len(), "file"));
    page.line(
        0,
        &[(Tone::Bold, &format!("Draft {id}  ")), (tone_of(summary.state), summary.state), (Tone::Dim, &facts)],
    );
    for line in summary.request.lines() {
        page.line(2, &[(Tone::Bold, "> "), (Tone::Plain, line)]);
    }
    if !summary.account.is_empty() {
        page.heading("What the model says it did, in its own words. Nothing has checked them.");
        page.quote(2, &summary.account);
    }
    lay_out_questions(page, summary, review);
    for repository in review.repositories.iter().filter(|it| !it.drafted.is_empty()) {
        lay_out_repository(page, repository);
    }
    page.heading(if review.proposal.files.is_empty() { "No file changes" } else { "Changes" });
    let files = in_order(review);
    for file in &files {
        lay_out_difference(page, &file.difference, is_folded(file) && !unfolds);
    }
    page.line(0, &[]);
    for text in &never_applied(review) {
        page.line(0, &[(Tone::Dim, text)]);
    }
    if !unfolds && files.iter().any(|file| is_folded(file)) {
        page.line(0, &[(Tone::Dim, &format!("`{command} show {id} --all` unfolds tests and lock files."))]);
    }
    let resume = if summary.waiting.is_empty() { "goes on with it" } else { "asks what waits" };
    page.line(
        0,
        &[(Tone::Dim, &format!("`{command} apply {id}` brings it in, `resume` {resume}, and `discard` drops it."))],
    );
}

fn lay_out_repository(page: &mut Page, repository: &RepositoryReview) {
    page.heading(&format!("Commits in {}", repository.name));
    if let Source::Made(_, remotes) = &repository.source {
        let remotes =
            if remotes.is_empty() { "no remote".to_owned() } else { format!("the remotes {}", some_of(remotes)) };
        page.line(2, &[(Tone::Warn, &format!("The draft made this repository, with {remotes}."))]);
    }
    for moved in &repository.drafted.moves() {
        page.line(2, &[(Tone::Plain, moved)]);
    }
    for (commit, message) in &repository.drafted.commits {
        page.line(2, &[(Tone::Warn, &commit[..7]), (Tone::Dim, " with the model's message")]);
        page.quote(4, message);
    }
    if !repository.as_in_workspace.is_empty() {
        let names = some_of(&repository.as_in_workspace);
        page.line(2, &[(Tone::Warn, "Your own changes are committed or staged too: "), (Tone::Plain, &names)]);
    }
    for difference in &repository.differences {
        lay_out_difference(page, difference, false);
    }
}

/// Something in a draft that needs the person's word.
struct Concern {
    tone: Tone,
    label: &'static str,
    name: String,
    reasons: Vec<String>,
}

impl Concern {
    fn new(tone: Tone, label: &'static str, name: &str, reasons: &[String]) -> Self {
        Self { tone, label, name: name.to_owned(), reasons: reasons.to_vec() }
    }
}

fn concerns(summary: &Summary, review: &Review) -> Vec<Concern> {
    let mut all = Vec::new();
    for file in review.proposal.files.iter().filter(|file| needs_word(file)) {
        let name = format!("{} ({})", file.path, file.difference.summary);
        all.push(match &file.obstacle {
            Some(Obstacle::Refused(why)) => Concern::new(Tone::Bad, "refused", &name, std::slice::from_ref(why)),
            Some(Obstacle::Conflict(why)) => {
                let reasons = [&[(*why).to_owned()], &file.marks[..]].concat();
                Concern::new(Tone::Bad, "conflict", &name, &reasons)
            }
            None => Concern::new(Tone::Warn, "marked", &name, &file.marks),
        });
    }
    for repository in &review.repositories {
        let name = format!("the commits and refs in {}", repository.name);
        if let Some(why) = &repository.denial {
            all.push(Concern::new(Tone::Bad, "refused", &name, std::slice::from_ref(why)));
        }
        for (label, reasons) in [("marked", &repository.marks), ("aside", &repository.left_out)] {
            if !reasons.is_empty() {
                all.push(Concern::new(Tone::Warn, label, &name, reasons));
            }
        }
    }
    for waiting in &summary.waiting {
        all.push(Concern::new(Tone::Warn, "waits", &waiting.title, &waiting.reasons));
    }
    all
}

fn lay_out_questions(page: &mut Page, summary: &Summary, review: &Review) {
    let concerns = concerns(summary, review);
    if !concerns.is_empty() {
        page.heading("What needs your word");
    }
    for Concern { tone, label, name, reasons } in concerns {
        page.line(2, &[(tone, &format!("{label:<9}")), (Tone::Plain, &name)]);
        for reason in &reasons {
            page.line(11, &[(Tone::Dim, reason)]);
        }
    }
}

fn lay_out_difference(page: &mut Page, difference: &Difference, is_folded: bool) {
    let diff = diff_of(difference);
    let mut about = format!("  {}", difference.summary);
    if !diff.hunks.is_empty() {
        about += &format!(", +{} −{}", diff.added, diff.removed);
        if is_folded {
            about += ", folded";
        }
    }
    page.line(2, &[(Tone::Bold, &difference.path), (Tone::Plain, &about)]);
    if !is_folded {
        page.diff(&diff.hunks);
    }
}

/// Each file with its hunks, as a question or a model is given them.
pub fn as_text<'a>(differences: impl IntoIterator<Item = &'a Difference>) -> String {
    let mut text = String::new();
    for difference in differences {
        let path = one_line(&difference.path);
        text += &format!("File {path}: {}\n{}", one_line(&difference.summary), diff_of(difference).hunks);
    }
    text
}

/// One question for all the marked changes among those that are chosen, if there are any.
pub fn question(review: &Review, choice: &Choice) -> Option<Question> {
    let marked = review.proposal.files.iter().filter(|file| !file.marks.is_empty() && file.obstacle.is_none());
    let files = Vec::from_iter(marked.filter(|file| choice.covers(&file.path)));
    let repositories =
        Vec::from_iter(review.repositories.iter().filter(|it| !it.marks.is_empty() && it.denial.is_none()));
    if files.is_empty() && repositories.is_empty() {
        return None;
    }
    let mut detail = as_text(files.iter().map(|file| &file.difference));
    let mut reasons = Vec::new();
    for file in &files {
        reasons.extend(file.marks.iter().map(|reason| format!("`{}`: {reason}", one_line(&file.path))));
    }
    for repository in &repositories {
        for moved in repository.drafted.moves() {
            detail += &format!("In {}, {moved}\n", one_line(&repository.name));
        }
        detail += &as_text(&repository.differences);
        reasons.extend(repository.marks.iter().cloned());
    }
    reasons
        .push("after a no, these stay in the draft and the rest is applied; name paths to take only some".to_owned());
    Some(Question {
        title: format!(
            "Apply {} of draft {}?",
            count(files.len() + repositories.len(), "marked change"),
            review.draft.id
        ),
        detail,
        is_diff: true,
        reasons,
        ..Question::default()
    })
}

pub fn waiting_as_json(all: &[Waiting]) -> Value {
    let one = |it: &Waiting| json!({"title": it.title, "detail": it.detail, "reasons": it.reasons, "call": it.call});
    all.iter().map(one).collect()
}
