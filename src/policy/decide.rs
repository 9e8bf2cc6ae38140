//! One call against one policy: the first matching rule decides, and the decision can say why.

use serde_json::Value;

use super::origin::{self, OnlyFrom, Origin, Origins};
use super::rule::{Policy, Rule, Verdict};
use super::schema::Undecided;
use crate::common::call::Args;
use crate::common::text::clip;

/// With no facts, no value has come from anywhere.
static NOTHING_SEEN: Vec<Origin> = Vec::new();

/// Why a restriction on an origin cannot be decided once old results have been dropped.
const FORGOTTEN: Undecided = Undecided("the earliest results are no longer kept, and the value may have come from one");

/// A verdict, with what is needed to explain it.
#[derive(Debug, Clone, Copy)]
pub struct Decision<'a> {
    verdict: Verdict,
    tool: &'a str,
    args: &'a Args,
    cause: Cause<'a>,
}

/// What led to a verdict.
#[derive(Debug, Clone, Copy)]
enum Cause<'a> {
    Matched(&'a Rule),
    Undecided(&'a Rule, Undecided),
    /// None of these, which are all the tool's rules, matched.
    NoMatch(&'a [Rule]),
}

impl Policy {
    /// Judges the arguments exactly as given: no path is resolved and no shell line split. No value counts as having
    /// come from any source; an `Enforcer` keeps track of that.
    pub fn decide<'a>(&'a self, tool: &'a str, args: &'a Args) -> Decision<'a> {
        self.decide_given(tool, args, &NOTHING_SEEN)
    }

    /// As [`Self::decide`], with `origins` to say where values came from.
    pub(crate) fn decide_given<'a>(&'a self, tool: &'a str, args: &'a Args, origins: &dyn Origins) -> Decision<'a> {
        self.decide_among(tool, args, origins, |_| true)
    }

    /// Origins that between them lead a call of `tool` with a single value to each rule that could ever decide it.
    ///
    /// One source at a time is enough: the source by which a rule comes first also makes it come first alone.
    pub(crate) fn possible_origins(&self, tool: &str) -> impl Iterator<Item = OnlyFrom<'_>> {
        let sources = self.tools.get(tool).into_iter().flat_map(|rules| rules.sources());
        [None].into_iter().chain(sources.map(Some)).map(OnlyFrom)
    }

    /// Decides as if only the rules that `counts` picks were there.
    pub(crate) fn decide_among<'a>(
        &'a self,
        tool: &'a str,
        args: &'a Args,
        origins: &dyn Origins,
        counts: impl Fn(&Rule) -> bool,
    ) -> Decision<'a> {
        let rules = self.tools.get(tool);
        let decided = rules.and_then(|rules| {
            rules.find_map(args, |rule| if counts(rule) { rule.decide(args, origins) } else { None })
        });
        let cause = decided.unwrap_or_else(|| Cause::NoMatch(self.rules(tool)));
        let verdict = match cause {
            Cause::Matched(rule) => rule.verdict,
            Cause::Undecided(..) | Cause::NoMatch(_) => Verdict::Deny,
        };
        Decision { verdict, tool, args, cause }
    }
}

impl Rule {
    /// Gives nothing if the next rule is to be tried. A rule that cannot be evaluated is never skipped, since it may be
    /// the one that forbids the call.
    #[inline]
    fn decide(&self, args: &Args, origins: &dyn Origins) -> Option<Cause<'_>> {
        match self.matches_given(args, origins) {
            Ok(false) => None,
            Ok(true) => Some(Cause::Matched(self)),
            Err(why) => Some(Cause::Undecided(self, why)),
        }
    }

    /// Whether its conditions hold, and each value that its `from` speaks of came from one of the sources named there.
    pub fn matches_given(&self, args: &Args, origins: &dyn Origins) -> Result<bool, Undecided> {
        if !self.conditions_hold(args)? {
            return Ok(false);
        }
        for (name, sources) in &self.from {
            // Null has no origin to test, so where `from` is concerned it does not meet `required`.
            if args.get(name).is_some_and(Value::is_null) && self.required.contains(name) {
                return Ok(false);
            }
            for item in args.get(name).into_iter().flat_map(origin::items) {
                if origin::source_of(name, item, sources, origins)?.is_none() {
                    // A restriction must not lapse because the result that it speaks of was forgotten.
                    return if self.verdict == Verdict::Allow || origins.is_complete() {
                        Ok(false)
                    } else {
                        Err(FORGOTTEN)
                    };
                }
            }
        }
        Ok(true)
    }

    /// Whether it matches but for its `from`.
    pub fn conditions_hold(&self, args: &Args) -> Result<bool, Undecided> {
        if !self.required.iter().all(|name| args.contains_key(name)) {
            return Ok(false);
        }
        for (name, schema) in &self.conditions {
            // A condition on an argument that is not given holds. Only `required` demands an argument.
            if let Some(value) = args.get(name)
                && !schema.holds(value)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What `args` would need for the rule to match.
    fn unmet_condition(&self, args: &Args) -> Option<String> {
        if let Some(name) = self.required.iter().find(|name| !args.contains_key(*name)) {
            return Some(format!("rule {} needs `{name}` to be given", self.number));
        }
        for (name, schema) in &self.conditions {
            if let Some(value) = args.get(name)
                && schema.holds(value) != Ok(true)
            {
                let shown = clip(&value.to_string(), 120);
                return Some(format!(
                    "rule {} needs `{name}` to {}, but it is {shown}",
                    self.number,
                    schema.unmet(value)
                ));
            }
        }
        let given = self.from.iter().filter(|(name, _)| args.contains_key(name));
        let needs: Vec<String> =
            given.map(|(name, from)| format!("`{name}` to come from {}", origin::describe(from))).collect();
        (!needs.is_empty()).then(|| format!("rule {} needs {}", self.number, needs.join(", and ")))
    }
}

impl<'a> Decision<'a> {
    /// What becomes of the call.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The rule that matched, or that could not be decided.
    pub(crate) fn rule(&self) -> Option<&'a Rule> {
        match self.cause {
            Cause::Matched(rule) | Cause::Undecided(rule, _) => Some(rule),
            Cause::NoMatch(_) => None,
        }
    }

    /// Why, in plain words that name the rule and the argument.
    pub fn reason(&self) -> String {
        let tool = clip(self.tool, 80);
        match self.cause {
            Cause::Matched(rule) => {
                let does = match rule.verdict {
                    Verdict::Terminate => "ends the session on",
                    Verdict::Deny => "denies",
                    Verdict::Ask => "asks about",
                    Verdict::Allow => "allows",
                };
                match &rule.reason {
                    Some(reason) => format!("{reason} ({tool} rule {})", rule.number),
                    None => format!("{tool} rule {} {does} {}{}", rule.number, rule.scope(), self.absent(rule)),
                }
            }
            Cause::Undecided(rule, Undecided(why)) => {
                format!("{tool} rule {} could not be decided, so the call is denied: {why}", rule.number)
            }
            Cause::NoMatch([]) => format!("the policy has no rule for {tool}"),
            Cause::NoMatch(rules) => {
                let permitting = rules.iter().filter(|rule| rule.verdict >= Verdict::Ask);
                let unmet = permitting.filter_map(|rule| rule.unmet_condition(self.args)).take(3);
                let hints: String = unmet.map(|miss| format!("; {miss}")).collect();
                format!("no {tool} rule allows this{hints}")
            }
        }
    }

    /// Points out each condition that holds only because its argument is not given, which tends to surprise people.
    fn absent(&self, rule: &Rule) -> String {
        let absent = rule.conditions.iter().filter(|(name, _)| !self.args.contains_key(name));
        absent.map(|(name, _)| format!(" (`{name}` is not given, so its condition holds)")).collect()
    }
}
