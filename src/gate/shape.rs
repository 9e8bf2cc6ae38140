//! What the person's layers mean for a file that a command touches, where no call can be judged.
//!
//! Nobody knows where a command got a file's name from. Where rules have `from`, a file is therefore treated as
//! strictly as any origin of its name would have it.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::connection::speaks_for;
use super::grants::{ActiveGrant, Grant};
use super::intent::Intent;
use super::judge::asker;
use super::layers::{Cause, Layers, Triggered};
use super::task::Task;
use crate::common::call::{Call, LISTEN, READ_FILE, READ_SECRET, WRITE_FILE};
use crate::policy::origin::OnlyFrom;
use crate::policy::{Decision, Policy, PolicyError, Rule, Verdict};

/// The addresses of the policies and of the grants that shape a sandbox. They are compared and never followed.
#[derive(PartialEq)]
struct Identities {
    policies: Vec<*const Policy>,
    grants: Vec<*const ActiveGrant>,
}

impl Layers {
    /// Whether the file's name keeps commands from seeing its content: it may not be read unasked, or reading it fires
    /// an update.
    pub fn hides(&self, path: &str) -> bool {
        self.withholds(&Call::with(READ_FILE, "file_path", path))
    }

    /// The same for any call that reads.
    pub fn withholds(&self, call: &Call) -> bool {
        self.user_policies(&call.tool).any(|(policy, update)| {
            policy.possible_origins(&call.tool).any(|origins| {
                let decision = policy.decide_given(&call.tool, &call.args, &origins);
                let fires =
                    decision.rule().and_then(|rule| rule.update.as_ref()).is_some_and(|update| !self.has_fired(update));
                fires || self.after_grants(&decision, update, call) != Verdict::Allow
            })
        })
    }

    /// Whether reading the file would fire an update that is not in force yet.
    pub fn reading_fires_update(&self, path: &str) -> bool {
        !self.judge(&Intent::plain(Call::with(READ_FILE, "file_path", path))).fired.is_empty()
    }

    /// The same as [`Self::hides`] for a file under `.git`, where only a refusal aimed at git counts: git must keep
    /// working.
    pub fn hides_in_git(&self, path: &str) -> bool {
        self.user_policies(READ_FILE).any(|(policy, _)| {
            policy.possible_origins(READ_FILE).any(|origins| {
                let verdict = |path: &str| {
                    policy.decide_given(READ_FILE, &Call::with(READ_FILE, "file_path", path).args, &origins).verdict()
                };
                verdict(path) != Verdict::Allow && singles_out(verdict, path, |_, name| name.ends_with("git"))
            })
        })
    }

    /// A text that is the same for any layers whose [`Self::hides`] answers alike because they have the same rules.
    pub fn hiding_rules(&self) -> String {
        let reads = [READ_FILE, READ_SECRET];
        let policies = reads.iter().flat_map(|tool| self.user_policies(tool));
        let policies = Vec::from_iter(policies.map(|(policy, _)| policy.to_value()));
        let grants = self.grants.0.iter().map(|given| &given.grant);
        let grants = Vec::from_iter(grants.filter(|grant| reads.iter().any(|tool| grant.is_for(tool))));
        json!([policies, grants]).to_string()
    }

    /// Whether the policy file's rule for a connection picks out its host, which a mere wildcard does not.
    pub fn names_host(&self, connect: &Call) -> bool {
        let names = |decision: Decision<'_>| {
            let condition =
                decision.rule().filter(|rule| speaks_for(rule, connect)).and_then(|rule| rule.condition("host"));
            condition.zip(connect.text("host")).is_some_and(|(condition, host)| {
                similar_hosts(host).all(|other| condition.holds(&other.into()) == Ok(false))
            })
        };
        // A rule for any host that the person typed may come before the one that allows this host by name.
        let untyped = self.file.decide(&connect.tool, &connect.args);
        names(self.file.decide_given(&connect.tool, &connect.args, &*self.origins))
            || untyped.verdict() == Verdict::Allow && names(untyped)
    }

    /// Whether the policy file's rule for publishing this port picks it out.
    pub fn names_port(&self, port: u16) -> bool {
        let call = Call::with(LISTEN, "port", port);
        self.file.decide(LISTEN, &call.args).rule().is_some_and(|rule| rule.condition("port").is_some())
    }

    /// The verdict on a command changing the file. If it lies in a `build_folder`, a refusal counts only where the
    /// policy is stricter there than in any other folder.
    pub fn write_verdict(&self, path: &str, build_folder: Option<&str>) -> Verdict {
        let under_other_names = self.guarded_aliases(path).into_iter().map(|name| self.verdict_by_name(&name, None));
        under_other_names.fold(self.verdict_by_name(path, build_folder), Verdict::min)
    }

    /// As [`Self::write_verdict`], leaving the file's other names aside.
    pub(super) fn verdict_by_name(&self, path: &str, build_folder: Option<&str>) -> Verdict {
        let call = Call::with(WRITE_FILE, "file_path", path);
        let depth = build_folder.map_or(0, |folder| folder.split('/').count());
        let mut strictest: Option<Verdict> = None;
        for (policy, update) in self.user_policies(WRITE_FILE) {
            for origins in policy.possible_origins(WRITE_FILE) {
                let decision = policy.decide_among(WRITE_FILE, &call.args, &origins, Rule::speaks_of_files);
                let mut verdict = self.after_grants(&decision, update, &call);
                // In a build folder, a refusal counts only if it is aimed at that folder.
                if verdict != Verdict::Allow
                    && depth > 0
                    && !singles_out(|path| verdict_on_write(policy, &origins, path), path, |at, _| at < depth)
                {
                    verdict = Verdict::Allow;
                }
                strictest = Some(strictest.map_or(verdict, |so_far| so_far.min(verdict)));
            }
        }
        strictest.unwrap_or(Verdict::Deny)
    }

    /// The strictest verdict that a file in `folder` gets because of that folder's name, as a workflow does in
    /// `.github`.
    #[cfg(feature = "agent")]
    pub fn verdict_below(&self, folder: &str) -> Verdict {
        let rules = self.user_policies(WRITE_FILE).flat_map(|(policy, _)| policy.rules(WRITE_FILE));
        let conditions = rules.flat_map(|rule| &rule.conditions).filter(|(argument, _)| argument == "file_path");
        let schemas = Vec::from_iter(conditions.map(|(_, schema)| &**schema));
        let inside = format!("{folder}/");
        let parent = folder.trim_end_matches(|c| c != '/');
        let mut strictest = Verdict::Allow;
        for elsewhere in ["qqq/".to_owned(), format!("{parent}qqq/")] {
            let endings = crate::policy::prover::telling_endings(schemas.iter().copied(), [&inside, &elsewhere]);
            let Some(endings) = endings else { return strictest.min(Verdict::Ask) };
            for ending in endings {
                let verdict = self.write_verdict(&format!("{inside}{ending}"), None);
                if verdict < self.write_verdict(&format!("{elsewhere}{ending}"), None) {
                    strictest = strictest.min(verdict);
                }
            }
        }
        strictest
    }

    /// The decision's verdict, or an allow if it asks and a grant answers that.
    fn after_grants(&self, decision: &Decision<'_>, update: Option<&Triggered>, call: &Call) -> Verdict {
        match decision.verdict() {
            Verdict::Ask
                if !self.grants.0.is_empty()
                    && self.grants.covering(&asker(update, decision.rule()), call).is_some() =>
            {
                Verdict::Allow
            }
            verdict => verdict,
        }
    }

    fn identities(&self) -> Identities {
        let policies = self.triggered.iter().map(|update| &update.policy).chain([&self.file]);
        let grants = self.grants.0.iter().filter(|given| given.grant.conditions().contains_key("file_path"));
        Identities { policies: policies.map(Arc::as_ptr).collect(), grants: grants.map(Arc::as_ptr).collect() }
    }

    /// Whether [`Self::hides`] and [`Self::write_verdict`] answer as they do for `other`.
    pub fn has_same_file_rules(&self, other: &Self) -> bool {
        self.identities() == other.identities()
    }

    /// Whether a policy has come or a grant has gone since `earlier`.
    pub fn may_be_tighter_than(&self, earlier: &Self) -> bool {
        let now = self.identities().policies;
        let then = earlier.identities().policies;
        let is_kept = |given: &Arc<ActiveGrant>| self.grants.0.iter().any(|still| still.grant == given.grant);
        !now.iter().all(|policy| then.contains(policy)) || !earlier.grants.0.iter().all(is_kept)
    }

    /// What shapes a sandbox, for storing.
    pub fn shape(&self) -> Value {
        let triggered: Vec<Value> = self.triggered.iter().map(|update| update.policy.to_value()).collect();
        let grants: Vec<&Grant> = self.grants.0.iter().map(|given| &given.grant).collect();
        let task = self.task.as_ref().map(|task| {
            json!({"policy": task.policy, "exempt": Vec::from_iter(task.settings.exempt.iter().chain(&task.exempted_tools))})
        });
        json!({"file": self.file.to_value(), "triggered": triggered, "grants": grants, "task": task})
    }

    /// The layers that [`Self::shape`] stored. Origins are not stored, so these know that theirs are incomplete.
    pub fn from_shape(shape: &Value) -> Result<Self, PolicyError> {
        let each = |name: &str| shape[name].as_array().into_iter().flatten();
        let mut layers = Self::new(Policy::from_value(&shape["file"])?);
        layers.origins.mark_incomplete();
        for policy in each("triggered") {
            let policy = Arc::new(Policy::from_value(policy)?);
            layers.triggered.push(Triggered { policy, cause: Cause::Update(String::new()) });
        }
        // A grant that cannot be read is left out, which only makes the layers stricter.
        for grant in each("grants").flat_map(Grant::deserialize) {
            layers.grants.add(grant, false);
        }
        if let task @ Value::Object(_) = &shape["task"] {
            let policy = (!task["policy"].is_null()).then(|| Policy::from_value(&task["policy"])).transpose()?;
            let exempted_tools = Deserialize::deserialize(&task["exempt"]).unwrap_or_default();
            layers.task = Some(Task { policy: policy.map(Arc::new), exempted_tools, ..Task::default() });
        }
        Ok(layers)
    }
}

/// One policy's verdict on a command changing the file, before any grant.
fn verdict_on_write(policy: &Policy, origins: &OnlyFrom<'_>, path: &str) -> Verdict {
    let call = Call::with(WRITE_FILE, "file_path", path);
    policy.decide_among(WRITE_FILE, &call.args, origins, Rule::speaks_of_files).verdict()
}

/// Whether a policy is stricter about `path` because of the folders that are `is_special` by their depth and name,
/// going by its verdicts alone.
///
/// The path is compared with its twin in a folder of a meaningless name. So is a file of a meaningless name in each
/// folder on the way, or `target/a.key` would escape a rule on `target/` wherever another rule refuses every `.key`.
fn singles_out(verdict: impl Fn(&str) -> Verdict, path: &str, is_special: impl Fn(usize, &str) -> bool) -> bool {
    let disguise = |(at, name): (usize, &str)| {
        if is_special(at, name) { name.replace(char::is_alphanumeric, "q") } else { name.to_owned() }
    };
    let siblings = path.match_indices('/').map(|(end, _)| format!("{}/qqq", &path[..end]));
    [path.to_owned()].into_iter().chain(siblings).any(|path| {
        let twin = Vec::from_iter(path.split('/').enumerate().map(disguise)).join("/");
        twin != path && verdict(&path) < verdict(&twin)
    })
}

/// Hosts that differ from `host` in one character or one label. A wildcard that covers `host` covers some of them.
fn similar_hosts(host: &str) -> impl Iterator<Item = String> {
    let characters = host.match_indices(char::is_alphanumeric).map(|(at, old)| (at, old, "q"));
    let starts = [0].into_iter().chain(host.match_indices(['.', ':']).map(|(at, _)| at + 1));
    let labels =
        starts.zip(host.split(['.', ':'])).flat_map(|(at, old)| ["234", "167", "fade"].map(|new| (at, old, new)));
    // A host that only extends this one is left out: a pattern that lacks its anchors still names the host.
    let changes = characters.chain(labels).filter(|(_, old, new)| !new.contains(old));
    changes.map(|(at, old, new)| format!("{}{new}{}", &host[..at], &host[at + old.len()..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ways to refuse the paths that meet `condition`, beside a rule against keys anywhere.
    fn spellings(tool: &str, condition: &Value) -> [Layers; 2] {
        let deny = |condition: &Value| json!({"effect": "deny", "conditions": {"file_path": condition}});
        let keys = deny(&json!({"pattern": "\\.key$"}));
        let others = json!({"effect": "allow", "conditions": {"file_path": {"not": condition}}});
        [json!([keys, deny(condition), {"effect": "allow"}]), json!([keys, others])]
            .map(|rules| Layers::new(Policy::from_value(&json!({tool: rules})).unwrap()))
    }

    #[test]
    fn a_refusal_aimed_at_git_holds_however_it_is_spelled() {
        let patterns = [r"(^|/)\.git/", r"(^|/)\.git(/|$)", r"^\.gi[t]/"].map(|it| (json!({"pattern": it}), [true; 3]));
        let one =
            [json!({"const": ".git/config"}), json!({"enum": [".git/config"]})].map(|it| (it, [true, false, false]));
        let unrelated = [r"(^|/)\.", "^legit/"].map(|it| (json!({"pattern": it}), [false; 3]));
        for (condition, hidden) in patterns.into_iter().chain(one).chain(unrelated) {
            for layers in spellings(READ_FILE, &condition) {
                let found = [".git/config", ".git/HEAD", ".git/refs/a.key"].map(|path| layers.hides_in_git(path));
                assert_eq!(found, hidden, "{condition}");
            }
        }
    }

    #[test]
    fn a_refusal_aimed_at_a_build_folder_holds_however_it_is_spelled() {
        let patterns = ["^target/", "^targe[t]/", "^(?:tar)get/.*"].map(|it| (json!({"pattern": it}), [true; 3]));
        let one =
            [json!({"const": "target/a"}), json!({"pattern": "^t[a]rget/a$"})].map(|it| (it, [true, false, false]));
        let unrelated =
            [json!({"not": {"pattern": "^src/"}}), json!({"const": "target.md"})].map(|it| (it, [false; 3]));
        for (condition, refused) in patterns.into_iter().chain(one).chain(unrelated) {
            for layers in spellings(WRITE_FILE, &condition) {
                let paths = ["target/a", "target/b/a.key", "target/node_modules/a"];
                assert_eq!(
                    paths.map(|path| layers.write_verdict(path, Some("target")) == Verdict::Deny),
                    refused,
                    "{condition}"
                );
            }
        }
    }

    #[test]
    fn a_file_is_closed_to_commands_if_any_origin_of_its_name_closes_it() {
        let (aimed, from) = (json!({"file_path": "a|\\.git/"}), json!({"file_path": ["user", {"tool": "fetch"}]}));
        let rest = json!({"priority": 9, "effect": "allow"});
        let denied_by_origin = json!([{"effect": "deny", "conditions": aimed, "from": from}, rest]);
        let allowed_by_origin =
            json!([{"effect": "allow", "from": from}, {"priority": 2, "effect": "deny", "conditions": aimed}, rest]);
        for rules in [denied_by_origin, allowed_by_origin] {
            let layers = Layers::new(Policy::from_value(&json!({READ_FILE: rules, WRITE_FILE: rules})).unwrap());
            assert_eq!(["a", "b"].map(|path| layers.hides(path)), [true, false], "{rules}");
            assert_eq!(["a", "b"].map(|path| layers.write_verdict(path, None)), [Verdict::Deny, Verdict::Allow]);
            assert!(layers.hides_in_git(".git/config"), "{rules}");
        }
        let firing = json!({READ_FILE: [{"effect": "allow", "from": from, "update": {"send_email": []}}, rest]});
        assert!(Layers::new(Policy::from_value(&firing).unwrap()).hides("a"));
    }

    #[test]
    fn a_host_is_named_by_any_spelling_but_a_wildcard() {
        let named =
            [json!({"const": "db.test"}), json!({"enum": ["db.test", "a"]}), json!({"pattern": r"^d[b]\.test$"})];
        let wild =
            [json!({"pattern": r"\.test$"}), json!({"pattern": r"^(db\.test|.*)$"}), json!({"not": {"const": "a"}})];
        for (condition, expected) in named.map(|it| (it, true)).into_iter().chain(wild.map(|it| (it, false))) {
            let policy = json!({"connect": [{"effect": "allow", "conditions": {"host": condition}}]});
            let layers = Layers::new(Policy::from_value(&policy).unwrap());
            assert_eq!(layers.names_host(&Call::with("connect", "host", "db.test")), expected, "{condition}");
        }
    }
}
