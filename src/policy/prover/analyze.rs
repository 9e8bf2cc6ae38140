//! Finds likely mistakes in one policy: rules that do nothing, and rules that do more than they seem to.
//!
//! Each rule is first checked by `lints`, which only reads its text. The prover is then asked whether any call matches
//! the rule, whether earlier rules take all its calls, and whether it ties with a rule of another verdict.
//!
//! Invariant: a rule is called unmatchable or shadowed only on a proof. Findings are advice and never change a verdict.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::json;

use super::assumption::AssumedOrigin;
use super::formula::Formula;
use super::lints::lint_rule;
use super::solve::{Solution, solve};
use super::witness::Example;
use crate::common::call::{Args, ToolDefinition};
use crate::policy::load::unknown_argument;
use crate::policy::origin::Source;
use crate::policy::rule::{Policy, Rule, Verdict};
use crate::policy::schema::Schema;
use crate::policy::spelling::hint_for_tool;

const TIME_LIMIT: Duration = Duration::from_secs(30);

/// A likely mistake in a policy.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// One of `never_matches`, `shadowed`, `overlap`, `unknown_tool`, `unknown_argument`, `type_mismatch`,
    /// `unanchored`, `edit_beyond_write`, `optional_argument` and `undecided`.
    pub kind: &'static str,
    /// The tool whose rules it concerns.
    pub tool: String,
    /// The rule's place among that tool's rules, from 1.
    pub rule: Option<usize>,
    /// What is wrong, and what to do.
    pub message: String,
    /// Arguments that show it.
    pub example: Option<Args>,
    /// Where the example's values are assumed to have come from. No other origin holds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<AssumedOrigin>,
    /// The name that an `unknown_tool` finding is about, which may be that of a source.
    #[serde(skip)]
    pub(crate) unknown_tool: Option<String>,
}

/// A [`Finding`] that does not know its tool and rule yet.
struct Flaw {
    kind: &'static str,
    message: String,
    example: Option<Example>,
    unknown_tool: Option<String>,
}

impl Flaw {
    fn new(kind: &'static str, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), example: None, unknown_tool: None }
    }

    /// `name` is none of the `tools`. The message starts with `opening`.
    fn no_such_tool(name: &str, opening: &str, tools: &[ToolDefinition]) -> Self {
        let message = format!("{opening}there is no such tool{}", hint_for_tool(name, tools));
        Self { unknown_tool: Some(name.to_owned()), ..Self::new("unknown_tool", message) }
    }

    fn shown_by(self, example: Example) -> Self {
        Self { example: Some(example), ..self }
    }

    fn found_in(self, tool: &str, rule: Option<usize>) -> Finding {
        let Self { kind, message, example, unknown_tool } = self;
        let (example, origins) = example.map(|example| (example.args, example.origins)).unzip();
        let origins = origins.unwrap_or_default();
        Finding { kind, tool: tool.to_owned(), rule, message, example, origins, unknown_tool }
    }
}

/// Looks for likely mistakes in `policy`, which is meant for `tools`.
pub fn analyze(policy: &Policy, tools: &[ToolDefinition]) -> Vec<Finding> {
    analyze_in(policy, tools, None)
}

/// The same for the `workspace` at this absolute path.
pub(crate) fn analyze_in(policy: &Policy, tools: &[ToolDefinition], workspace: Option<&Path>) -> Vec<Finding> {
    let mut findings = Vec::new();
    analyze_rules(policy, tools, workspace, Instant::now() + TIME_LIMIT, &mut findings);
    if let Solution::Found(example) = solve(edit_beyond_write(policy), None) {
        let message = "edit_file may change a path that write_file may not; give both the same paths";
        findings.push(Flaw::new("edit_beyond_write", message).shown_by(example).found_in("edit_file", None));
    }
    findings
}

fn analyze_rules(
    policy: &Policy,
    tools: &[ToolDefinition],
    workspace: Option<&Path>,
    deadline: Instant,
    findings: &mut Vec<Finding>,
) {
    for (name, rules) in policy.tools() {
        let tool = tools.iter().find(|tool| tool.name() == name);
        if tool.is_none() && rules.first().is_none_or(|rule| !rule.is_built_in) {
            findings.push(Flaw::no_such_tool(name, "", tools).found_in(name, None));
        }
        for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| !rule.is_built_in) {
            if Instant::now() > deadline {
                findings
                    .push(Flaw::new("undecided", "time ran out before all rules were examined").found_in(name, None));
                break;
            }
            let mut flaws = flaws_in_sources(rule, tools);
            if let Some(tool) = tool {
                for fault in rule.misspellings(tool, workspace) {
                    flaws.push(Flaw::new("never_matches", fault));
                }
            }
            for (kind, message) in lint_rule(rule, tool) {
                flaws.push(Flaw::new(kind, message));
            }
            if let Some(flaw) = prove_flaw(rules, index, tool) {
                flaws.push(flaw);
            }
            findings.extend(flaws.into_iter().map(|flaw| flaw.found_in(name, Some(rule.number))));
            if let Some(update) = &rule.update {
                let first = findings.len();
                analyze_rules(update, tools, workspace, deadline, findings);
                let place = format!(" (in the update of {name} rule {})", rule.number);
                for finding in &mut findings[first..] {
                    finding.message += &place;
                }
            }
        }
    }
}

/// The tools and arguments that the rule's `from` names, and that do not exist.
fn flaws_in_sources(rule: &Rule, tools: &[ToolDefinition]) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    for source in rule.from.iter().flat_map(|(_, sources)| sources) {
        let Source::Tool { tool: earlier, conditions, .. } = source else { continue };
        let Some(definition) = tools.iter().find(|tool| tool.name() == earlier) else {
            flaws.push(Flaw::no_such_tool(earlier, &format!("`from` names `{earlier}`, but "), tools));
            continue;
        };
        if let Some(fault) = unknown_argument(conditions.iter().map(|(name, _)| name), definition) {
            flaws.push(Flaw::new("unknown_argument", format!("in `from`, {fault}")));
        }
    }
    flaws
}

fn any_of<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Formula {
    Formula::Any(rules.into_iter().map(Formula::matching).collect())
}

/// The calls that match `rule` and give each argument that it has a condition on. An absent one meets any condition.
fn strict_match(rule: &Rule) -> Formula {
    let stated = rule.conditions.iter().filter(|(_, schema)| schema.source != false);
    Formula::All(stated.map(|(name, _)| Formula::Given(name.clone())).chain([Formula::matching(rule)]).collect())
}

/// What the prover finds about `rules[index]`.
fn prove_flaw(rules: &[Rule], index: usize, tool: Option<&ToolDefinition>) -> Option<Flaw> {
    let earlier = &rules[..index];
    let rule = &rules[index];
    let later = &rules[index + 1..];
    let tool = tool.filter(|tool| rule.unknown_argument(tool).is_none());
    let sample = match solve(strict_match(rule), tool) {
        Solution::Found(sample) => sample,
        Solution::Impossible => return Some(Flaw::new("never_matches", "no arguments can meet its conditions")),
        Solution::Unknown(_) => return None,
    };
    if let Some(winner) = first_match(earlier, &sample) {
        match solve(Formula::All(vec![Formula::matching(rule), !any_of(earlier)]), tool) {
            Solution::Impossible => {
                let message = format!("it is shadowed: earlier rules, such as rule {winner}, take all its calls");
                return Some(Flaw::new("shadowed", message).shown_by(brief(sample, rules, tool)));
            }
            Solution::Unknown(why) => return Some(Flaw::new("undecided", format!("it may be shadowed: {why}"))),
            Solution::Found(_) => {}
        }
    }
    let conflicting: Vec<Rule> =
        later.iter().filter(|r| r.priority == rule.priority && r.verdict != rule.verdict).cloned().collect();
    if conflicting.is_empty() {
        return None;
    }
    let overlapping =
        vec![strict_match(rule), Formula::Any(conflicting.iter().map(strict_match).collect()), !any_of(earlier)];
    let Solution::Found(example) = solve(Formula::All(overlapping), tool) else { return None };
    let message = format!(
        "it overlaps rule {}, which has the same priority and another verdict, so only the tie or the file's order \
        makes this {}; give them different priorities",
        first_match(&conflicting, &example)?,
        rule.verdict
    );
    Some(Flaw::new("overlap", message).shown_by(brief(example, rules, tool)))
}

/// The example without the defaults that no rule speaks of, which only distract from it.
fn brief(mut example: Example, rules: &[Rule], tool: Option<&ToolDefinition>) -> Example {
    example.args.retain(|name, _| {
        tool.is_some_and(|tool| tool.requires(name))
            || rules.iter().any(|rule| rule.tests(name) || rule.required.contains(name))
    });
    example
}

/// The number of the first of `rules` that matches the example.
fn first_match(rules: &[Rule], example: &Example) -> Option<usize> {
    let seen = example.seen();
    rules.iter().find(|rule| rule.matches_given(&example.args, &seen) == Ok(true)).map(|rule| rule.number)
}

/// The paths at which the gate would treat an edit better than a write.
fn edit_beyond_write(policy: &Policy) -> Formula {
    let writes: Vec<Rule> = policy.rules("write_file").iter().filter(|rule| rule.speaks_of_files()).cloned().collect();
    let binding: Vec<Rule> = writes.iter().filter(|rule| rule.allows_or_denies_by_path()).cloned().collect();
    let at = |level| {
        Formula::All(vec![
            Formula::at_least(policy.rules("edit_file"), level),
            // A policy that does not name `read_file` puts no bound on edits, and every verdict is at least a deny.
            Formula::at_least(policy.rules("read_file"), if policy.names("read_file") { level } else { Verdict::Deny }),
            !Formula::decided_by(&binding, |rule| rule.verdict < level),
            !Formula::at_least(&writes, level),
        ])
    };
    let path = Schema::compile(&json!({"type": "string", "minLength": 1}))
        .map(|path| Formula::Holds("file_path".into(), path.into()));
    let is_path = [Formula::Given("file_path".into()), !Formula::Given("content".into())].into_iter().chain(path);
    Formula::All(is_path.chain([Formula::Any(vec![at(Verdict::Allow), at(Verdict::Ask)])]).collect())
}

/// Protections of `old` that `new` has lost although it may permit no single call more, each with an example.
pub fn lost_protections(
    old: &Policy,
    new: &Policy,
    name: &str,
    tools: &[ToolDefinition],
) -> Vec<(&'static str, Example)> {
    type RuleFilter = fn(&Rule) -> bool;
    let whole_line = "a whole-line deny is dropped: lines whose commands are each allowed are no longer stopped";
    let terminate = "a terminate rule is dropped: some calls no longer end the session";
    let mut protections: Vec<(&str, RuleFilter)> = vec![(terminate, |rule| rule.verdict == Verdict::Terminate)];
    if name == "run_command" {
        protections.push((whole_line, |rule| rule.denies_by("command") && rule.verdict < Verdict::Ask));
        protections.push((whole_line, |rule| rule.denies_by("command")));
    }
    let tool = tools.iter().find(|tool| tool.name() == name);
    let mut notes = Vec::new();
    for (note, selects) in protections {
        if !old.rules(name).iter().any(selects) {
            continue;
        }
        let [before, after] = [old, new].map(|policy| Formula::decided_by(policy.rules(name), selects));
        if let Solution::Found(example) = solve(Formula::All(vec![before, !after]), tool) {
            notes.push((note, example));
        }
    }
    notes.dedup_by_key(|(note, _)| *note);
    notes
}
