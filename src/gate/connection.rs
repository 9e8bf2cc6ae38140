//! What the layers say of a connection as a whole, before any request on it is known.
//!
//! Invariant: a connection is judged without `method` and `path` only if no request on it could be judged otherwise.
//! A condition on an absent argument holds, so a rule for downloads would otherwise open a tunnel.

use super::download::{OF_REQUEST, is_download};
use super::grants::Grant;
use super::intent::Intent;
use super::judgement::{Judgement, Offer};
use super::layers::Layers;
use crate::common::call::{CONNECT, Call};
use crate::policy::origin::{OnlyFrom, Origins, Source};
use crate::policy::{Policy, Rule, Verdict};

/// Each folder of a path is looked for in the person's words, and a command chooses how many there are.
const MAX_TYPED_DEPTH: usize = 16;

/// How a policy treats the requests to one host and port.
struct RequestRules<'a> {
    /// The rules that decide only some of them.
    partial: Vec<&'a Rule>,
    /// The verdict on the rest. It is left out if it comes with an update or cannot be told, since it then equals no
    /// other verdict.
    otherwise: Option<Verdict>,
}

fn is_of_request(name: &str) -> bool {
    OF_REQUEST.contains(&name)
}

fn depends_on_request(rule: &Rule) -> bool {
    let tested = rule.conditions.iter().map(|(name, _)| name).chain(rule.from.iter().map(|(name, _)| name));
    tested.chain(&rule.required).any(|name| is_of_request(name))
}

/// Whether what `rule` says holds for all that `connect` stands for. A rule for some requests does not speak for a
/// tunnel.
pub(super) fn speaks_for(rule: &Rule, connect: &Call) -> bool {
    connect.args.contains_key("method") || !depends_on_request(rule)
}

impl Layers {
    /// Whether two requests on this connection might get different verdicts, or fire different updates.
    pub fn tells_requests_apart(&self, connection: &Intent) -> bool {
        // A rule that names a private host for some requests lifts the doubt about it for those alone.
        let lifts_doubt = || !self.rules_on_requests(&self.file, &connection.call).partial.is_empty();
        self.rules_tell_apart(&connection.call)
            || connection.redirect.is_some()
            || !connection.ask_reasons.is_empty() && lifts_doubt()
            || self.grants.has_narrow(&connection.call) && self.judge(connection).verdict() == Verdict::Ask
    }

    /// Whether a rule that could decide a request to this host and port depends on the request.
    pub fn rules_tell_apart(&self, connect: &Call) -> bool {
        self.policies_of_connect().any(|policy| {
            let RequestRules { partial, otherwise } = self.rules_on_requests(policy, connect);
            // Two rules that both ask still differ, since an answer or a grant is for one rule alone.
            let differs =
                |rule: &&Rule| Some(rule.verdict) != otherwise || rule.verdict == Verdict::Ask || rule.update.is_some();
            partial.iter().any(differs)
        })
    }

    /// Whether a rule picks out some requests to this host and port, to deny them, ask about them or fire an update.
    pub fn watches_for_requests(&self, connect: &Call) -> bool {
        let mut partial = self.policies_of_connect().flat_map(|policy| self.rules_on_requests(policy, connect).partial);
        partial.any(|rule| rule.verdict != Verdict::Allow || rule.update.is_some())
    }

    fn policies_of_connect(&self) -> impl Iterator<Item = &Policy> {
        let task = self.task.iter().filter(|task| task.binds(CONNECT)).filter_map(|task| task.policy.as_deref());
        self.user_policies(CONNECT).map(|(policy, _)| policy).chain(task)
    }

    /// How `policy` treats the requests to this host and port.
    fn rules_on_requests<'a>(&self, policy: &'a Policy, connect: &Call) -> RequestRules<'a> {
        let mut args = connect.args.clone();
        args.retain(|name, _| !is_of_request(name));
        let mut partial = Vec::new();
        // Most hosts have no typed address, and their connections stay tunnels.
        let may_apply =
            |rule: &&Rule| rule.sources("url") != Some(&[Source::User]) || self.origins.has_address_at(connect);
        for rule in policy.rules(CONNECT).iter().filter(may_apply) {
            let mut relaxed = rule.clone();
            relaxed.required.retain(|name| !is_of_request(name));
            let matches = relaxed.matches_given(&args, &*self.origins);
            if matches == Ok(false) {
                continue;
            }
            if depends_on_request(rule) {
                partial.push(rule);
            }
            if matches.is_err() || !depends_on_request(rule) {
                let otherwise = (matches.is_ok() && rule.update.is_none()).then_some(rule.verdict);
                return RequestRules { partial, otherwise };
            }
        }
        RequestRules { partial, otherwise: Some(Verdict::Deny) }
    }

    /// Whether the request gets a better verdict because the person typed its address.
    pub fn relies_on_typed_address(&self, request: &Intent) -> bool {
        if request.redirect.is_none() && !self.origins.has_address_at(&request.call) {
            return false;
        }
        let typed = self.judge(request);
        if !typed.has_typed_address() {
            return false;
        }
        let untyped = self.judge_given(&Intent { redirect: None, ..request.clone() }, &OnlyFrom(None));
        untyped.without_task_policy() < typed.without_task_policy()
    }

    /// Whether a rule allows the request because the person typed its address. A rule for the hosts that they type also
    /// covers what lies below an address that they typed with its port.
    pub fn allows_as_typed(&self, request: &Intent) -> bool {
        if self.judge(request).has_typed_address() {
            return true;
        }
        let connect = &request.call;
        let decision = self.file.decide_given(CONNECT, &connect.args, &*self.origins);
        let is_by_origin = |rule: &Rule| {
            speaks_for(rule, connect)
                && rule.from.iter().any(|(name, from)| name == "host" && from.contains(&Source::User))
        };
        let Some(host) = connect.text("host") else { return false };
        let Some(port) = connect.args.get("port") else { return false };
        let path = connect.text("path").unwrap_or_default();
        let folder_ends = path.match_indices('/').take(MAX_TYPED_DEPTH).flat_map(|(at, _)| [at, at + 1]);
        let mut addresses = folder_ends
            .chain([path.len()])
            .flat_map(|end| ["http", "https"].map(|scheme| format!("{scheme}://{host}:{port}{}", &path[..end])));
        decision.verdict() == Verdict::Allow
            && decision.rule().is_some_and(is_by_origin)
            && (connect.args.get("url").is_some_and(|url| self.origins.is_typed_address(url) == Ok(true))
                || addresses.any(|address| self.origins.came_from("host", &address.into(), &Source::User) == Ok(true)))
    }

    /// What the answer `d` would grant. Nothing unless the call is a connection or a download, and nothing while an
    /// update asks: that restriction belongs to one conversation, and no lasting answer lifts it.
    pub(super) fn download_grants(&self, intent: &Intent, judgement: &Judgement) -> Vec<Grant> {
        let call = &intent.call;
        let mut askers = judgement.askers();
        let is_fit = call.tool == CONNECT && (is_download(call) || !call.args.contains_key("method"));
        if !is_fit || askers.iter().any(|asker| asker.starts_with("update ")) {
            return Vec::new();
        }
        // The answer outlasts the conversation, so it is also for the rule that asks once the host is no longer typed.
        let untyped = self.judge_given(intent, &OnlyFrom(None)).askers();
        askers.extend(untyped.into_iter().filter(|asker| asker.starts_with("file: ")));
        askers.sort();
        askers.dedup();
        // Any one of these grants also answers the task policy.
        if askers.len() > 1 {
            askers.retain(|asker| asker != "task");
        }
        askers.into_iter().map(|asker| Grant::downloads(asker, call)).collect()
    }

    /// A grant for the host of `call` covers every request, unless requests to that host are told apart.
    pub(super) fn narrowed(&self, grant: Grant, call: &Call) -> Grant {
        let is_apart = call.tool == CONNECT && (self.grants.has_narrow(call) || self.rules_tell_apart(call));
        if is_apart { grant.for_requests_like(call) } else { grant }
    }
}

impl Judgement {
    fn has_typed_address(&self) -> bool {
        self.origins.iter().any(|origin| origin.argument == "url" && origin.source == Source::User)
    }

    /// Names the rules and layers that ask.
    pub fn askers(&self) -> Vec<String> {
        let name = |offer: &Offer| match offer {
            Offer::Grant(grant) => grant.asker.clone(),
            Offer::Exemption(_) => "task".to_owned(),
        };
        self.findings.iter().filter_map(|finding| finding.offer.as_ref()).map(name).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::gate::Task;

    fn connection() -> Call {
        Call::with(CONNECT, "host", "a.test").arg("port", 443)
    }

    fn policy(rules: Value) -> Policy {
        Policy::from_value(&json!({"connect": rules})).unwrap()
    }

    #[test]
    fn requests_are_told_apart_only_where_a_verdict_could_differ() {
        let get = |host: &str| json!([0, 0, {"host": {"const": host}, "method": {"const": "GET"}}, 0]);
        let (allow, ask) = (json!([5, 0, {}, 0]), json!([5, 1, {}, 2]));
        let fires = json!({"priority": 0, "effect": 0, "conditions": {"path": "x"}, "update": {"send": []}});
        for (rules, expected) in [
            (json!([ask]), false),
            (json!([get("a.test")]), true),
            (json!([get("a.test"), ask]), true),
            (json!([get("b.test"), ask]), false),
            (json!([get("a.test"), allow]), false),
            (json!([[-1, 1, {}, 0], get("a.test")]), false),
            (json!([{"priority": 0, "effect": 1, "required": ["path"]}, allow]), true),
            (json!([[0, 1, {"path": "^/admin"}, 2], ask]), true),
            (json!([fires, allow]), true),
        ] {
            let task = Task { policy: Some(policy(rules.clone()).into()), ..Task::default() };
            let as_task = Layers { task: Some(task), ..Layers::new(policy(json!([allow]))) };
            for layers in [Layers::new(policy(rules.clone())), as_task] {
                assert_eq!(layers.tells_requests_apart(&Intent::plain(connection())), expected, "{rules}");
            }
        }
    }

    #[test]
    fn a_grant_for_downloads_answers_the_task_policy_and_no_update() {
        let ask = || policy(json!([[5, 1, {}, 2]]));
        let mut layers = Layers { task: Some(Task::default()), ..Layers::new(ask()) };
        let whole = Intent::plain(connection());
        let grants = layers.download_grants(&whole, &layers.judge(&whole));
        grants.into_iter().for_each(|grant| layers.grants.add(grant, true));
        let judge = |layers: &Layers, method: &str, path: &str| {
            layers.judge(&Intent::plain(connection().arg("method", method).arg("path", path)))
        };
        let requests = [("GET", "/a"), ("POST", "/a/git-upload-pack"), ("POST", "/a/git-receive-pack"), ("TCP", "")];
        let verdicts = requests.map(|(method, path)| judge(&layers, method, path).verdict());
        assert_eq!(verdicts, [Verdict::Allow, Verdict::Allow, Verdict::Ask, Verdict::Ask]);
        assert!(layers.tells_requests_apart(&Intent::plain(connection())));

        let cause = crate::gate::layers::Cause::Update("a read".to_owned());
        layers.triggered.push(crate::gate::layers::Triggered { policy: ask().into(), cause });
        let restricted = judge(&layers, "GET", "/a");
        assert!(restricted.verdict() == Verdict::Ask && layers.download_grants(&whole, &restricted).is_empty());
    }
}
