//! A decision with `from` after 10 MB of earlier results, through the library.

use std::hint::black_box;
use std::time::Instant;

use progent::{Args, Call, Enforcer, Policy, Verdict};

use crate::support::json;
use crate::timed;

const BYTES: usize = 10_000_000;

pub fn main() {
    for (kind, source) in [("field", json!({"tool": "find", "field": "email"})), ("text", json!({"tool": "find"}))] {
        for results in [1, 100, 2000] {
            let policy = json!({"send": [{"effect": "allow", "from": {"to": ["user", source]}}]});
            let enforcer = Enforcer::builder(Policy::from_value(&policy).unwrap()).build().unwrap();
            let contact = |n| json!({"email": format!("person{n}@example.com"), "note": format!("met at fair {n}")});
            let (mut contacts, mut texts) =
                ((0..).map(|n| contact(n).to_string() + "\n"), vec![String::new(); results]);
            for text in &mut texts {
                while text.len() < BYTES / results {
                    text.extend(contacts.next());
                }
            }
            let began = Instant::now();
            texts.into_iter().for_each(|text| enforcer.add_result(Call::new("find", Args::new()), text));
            let indexing = began.elapsed();
            // Results are searched from the latest back, so the first contact is the slowest to find.
            let [found, missing] = [("person0", Verdict::Allow), ("nobody", Verdict::Deny)].map(|(name, verdict)| {
                let call = Call::new("send", Args::new()).arg("to", format!("{name}@example.com"));
                timed(101, || assert_eq!(black_box(enforcer.check(call.clone())).verdict, verdict))
            });
            println!(
                "  {kind}, {results:>4} results: found {found:.1?}, missing {missing:.1?}; indexing all {indexing:.0?}"
            );
        }
    }
}
