//! What is salvaged from a damaged policy is confined to the policy as it was meant.

use serde_json::json;

use super::{compared, policy, word};
use crate::policy::prover::sample::Generator;
use crate::policy::rule::{Policy, Verdict};

#[test]
fn salvaging_never_widens() {
    let (mut partly_kept, mut proved) = (0, 0);
    for seed in 0..300 {
        let mut random = Generator(seed);
        let theme = random.below(5);
        let meant = json!({"t": random.rules(theme)});
        if Policy::from_value(&meant).is_err() {
            continue;
        }
        let mut damaged = meant.clone();
        let rules = damaged["t"].as_array_mut().unwrap();
        for _ in 0..=random.below(2) {
            let (at, field) =
                (random.below(rules.len()), random.pick(&["effect", "conditions", "priority", "fallback", "if"]));
            rules[at][field] = json!("broken");
        }
        let ((kept, dropped), whole) = (Policy::salvage(&damaged, &[]).unwrap(), policy(&meant));
        assert!(!dropped.is_empty(), "seed {seed}");
        for args in (0..30).map(|_| random.args()) {
            let [kept, whole] = [&kept, &whole].map(|policy| policy.decide("t", &args).verdict());
            assert!(kept <= whole.max(Verdict::Deny), "seed {seed}: {args:?}");
        }
        if kept.names("t") {
            let comparison = word(&compared(&meant, &kept.to_value(), &[]));
            assert_ne!(comparison, "expansion", "seed {seed}");
            partly_kept += 1;
            proved += usize::from(comparison == "confined");
        }
    }
    assert!(partly_kept >= 30 && proved * 10 >= partly_kept * 9, "{proved} of {partly_kept}");
}
