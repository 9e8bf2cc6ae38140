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

impl Finding {
    fn new(tool: &str, rule: Option<usize>, (kind, message, example): Flaw) -> Self {
        let (example, origins) = example.map(|example| (example.args, example.origins)).unzip();
        let origins = origins.unwrap_or_default();
        Self { kind, tool: tool.to_owned(), rule, message, example, origins, unknown_tool: None }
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
        let message = "edit_file may change a path that write_file may not; give both the same paths".to_owned();
        findings.push(Finding::new("edit_file", None, ("edit_beyond_write", message, Some(example))));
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
        let finding = |rule, flaw| Finding::new(name, rule, flaw);
        let unknown_tool = |rule, unknown: &str, opening: &str| {
            let hint = hint_for_tool(unknown, tools);
            let flaw = ("unknown_tool", format!("{opening}there is no such tool{hint}"), None);
            Finding { unknown_tool: Some(unknown.to_owned()), ..finding(rule, flaw) }
        };
        if tool.is_none() && rules.first().is_none_or(|rule| !rule.is_built_in) {
            findings.push(unknown_tool(None, name, ""));
        }
        for (index, rule) in rules.iter().enumerate().filter(|(_, rule)| !rule.is_built_in) {
            if Instant::now() > deadline {
                findings.push(finding(None, ("undecided", "time ran out before all rules were examined".into(), None)));
                break;
            }
            for source in rule.from.iter().flat_map(|(_, sources)| sources) {
                let Source::Tool { tool: earlier, conditions, .. } = source else { continue };
                let Some(definition) = tools.iter().find(|tool| tool.name() == earlier) else {
                    findings.push(unknown_tool(Some(rule.number), earlier, &format!("`from` names `{earlier}`, but ")));
                    continue;
                };
                let fault = unknown_argument(conditions.iter().map(|(name, _)| name), definition);
                let flaw = fault.map(|fault| ("unknown_argument", format!("in `from`, {fault}"), None));
                findings.extend(flaw.map(|flaw| finding(Some(rule.number), flaw)));
            }
            let misspellings = tool.into_iter().flat_map(|tool| rule.misspellings(tool, workspace));
            findings.extend(misspellings.map(|fault| finding(Some(rule.number), ("never_matches", fault, None))));
            let lints = lint_rule(rule, tool).into_iter().map(|(kind, message)| (kind, message, None));
            findings
                .extend(lints.chain(prove_finding(rules, index, tool)).map(|lint| finding(Some(rule.number), lint)));
            if let Some(update) = &rule.update {
                let first = findings.len();
                analyze_rules(update, tools, workspace, deadline, findings);
                let place = format!(" (in the update of {name} rule {})", rule.number);
                findings[first..].iter_mut().for_each(|finding| finding.message += &place);
            }
        }
    }
}

fn any_of<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Formula {
    Formula::Any(rules.into_iter().map(Formula::matching).collect())
}

/// The calls that match `rule` and give each argument that it has a condition on. An absent one meets any condition.
fn strict_match(rule: &Rule) -> Formula {
    let stated = rule.conditions.iter().filter(|(_, schema)| schema.source != false);
    Formula::All(stated.map(|(name, _)| Formula::Given(name.clone())).chain([Formula::matching(rule)]).collect())
}

/// The kind, message and example of a [`Finding`].
type Flaw = (&'static str, String, Option<Example>);

/// What the prover finds about `rules[index]`.
fn prove_finding(rules: &[Rule], index: usize, tool: Option<&ToolDefinition>) -> Option<Flaw> {
    let earlier = &rules[..index];
    let rule = &rules[index];
    let later = &rules[index + 1..];
    let tool = tool.filter(|tool| rule.unknown_argument(tool).is_none());
    let sample = match solve(strict_match(rule), tool) {
        Solution::Found(sample) => sample,
        Solution::Impossible => return Some(("never_matches", "no arguments can meet its conditions".into(), None)),
        Solution::Unknown(_) => return None,
    };
    // Defaults that no rule speaks of only distract from an example.
    let brief = |mut example: Example| {
        let mentions = |rule: &Rule, name: &String| {
            rule.condition(name).is_some() || rule.sources(name).is_some() || rule.required.contains(name)
        };
        let is_kept = |name: &String| tool.is_some_and(|t| t.requires(name)) || rules.iter().any(|r| mentions(r, name));
        example.args.retain(|name, _| is_kept(name));
        example
    };
    let first_match = |rules: &'_ [Rule], example: &Example| {
        let seen = example.seen();
        rules.iter().find(|r| r.matches_given(&example.args, &seen) == Ok(true)).map(|r| r.number)
    };
    if let Some(winner) = first_match(earlier, &sample) {
        match solve(Formula::All(vec![Formula::matching(rule), !any_of(earlier)]), tool) {
            Solution::Impossible => {
                let message = format!("it is shadowed: earlier rules, such as rule {winner}, take all its calls");
                return Some(("shadowed", message, Some(brief(sample))));
            }
            Solution::Unknown(why) => return Some(("undecided", format!("it may be shadowed: {why}"), None)),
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
    Some(("overlap", message, Some(brief(example))))
}

/// The paths at which the gate would treat an edit better than a write.
fn edit_beyond_write(policy: &Policy) -> Formula {
    let about_paths = |rule: &&Rule| {
        rule.verdict == Verdict::Allow
            || rule.conditions.is_empty() && rule.from.is_empty()
            || rule.denies_by("file_path")
    };
    let writes: Vec<Rule> = policy.rules("write_file").iter().filter(about_paths).cloned().collect();
    let binding: Vec<Rule> =
        writes.iter().filter(|r| r.verdict == Verdict::Allow || r.denies_by("file_path")).cloned().collect();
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
    let lost = |(note, selects): (&'static str, RuleFilter)| {
        let [before, after] = [old, new].map(|policy| Formula::decided_by(policy.rules(name), selects));
        let formula = Formula::All(vec![before, !after]);
        let tool = tools.iter().find(|tool| tool.name() == name);
        let solution = old.rules(name).iter().any(selects).then(|| solve(formula, tool))?;
        if let Solution::Found(example) = solution { Some((note, example)) } else { None }
    };
    let mut notes: Vec<_> = protections.into_iter().filter_map(lost).collect();
    notes.dedup_by_key(|(note, _)| *note);
    notes
}
