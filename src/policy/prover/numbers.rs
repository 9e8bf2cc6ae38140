//! The theory solver for numbers. It finds a small, round number with given bounds and divisors.
//!
//! The facts are merged into one interval, one step and a set of excluded values. Candidates in the interval are then
//! tested in exact rational arithmetic, so rounding cannot decide an answer.
//!
//! Invariant: "impossible" is concluded only if the candidates were exhaustive. A solution that no JSON number can
//! express makes the answer unknown.

use num_rational::BigRational;
use num_traits::{One, ToPrimitive};
use serde_json::{Number, Value};

use super::term::{Node, Term, Terms};
use super::unknown::{Answer, Unknown};
use crate::policy::schema::number;

/// Multiples of a step that are tried on each side, beyond those that are excluded by name.
const TRIES: usize = 200;
const UNWRITABLE: Unknown = Unknown("the only numbers that differ may have more digits than a call can carry");

/// `exact` as a JSON number, if one reads back as just that.
pub(super) fn to_json(exact: &BigRational) -> Option<Value> {
    let whole = exact.is_integer().then(|| exact.to_i128().and_then(Number::from_i128)).flatten();
    whole.or_else(|| Number::from_f64(exact.to_f64()?).filter(|n| number::exact(n) == *exact)).map(Value::Number)
}

#[derive(Default)]
struct Constraints<'a> {
    /// The closed interval around all solutions.
    low: Option<&'a BigRational>,
    high: Option<&'a BigRational>,
    /// The least number that all demanded divisors divide.
    step: Option<BigRational>,
    non_divisors: Vec<&'a BigRational>,
    among: Option<Vec<&'a BigRational>>,
    excluded: std::collections::BTreeSet<&'a BigRational>,
}

/// A number of which all `facts` are true.
pub(super) fn find(terms: &Terms, facts: &[Term]) -> Answer {
    let constraints = Constraints::new(terms, facts);
    let mut unwritable = false;
    let mut test = |candidate: BigRational| {
        let fits = constraints.admit(&candidate);
        let value = fits.then(|| to_json(&candidate)).flatten();
        unwritable |= fits && value.is_none();
        value
    };
    let (found, exhaustive) = match (&constraints.among, &constraints.step, constraints.low.zip(constraints.high)) {
        (Some(members), ..) => (members.iter().copied().cloned().find_map(test), true),
        (.., Some((low, high))) if low >= high => (test(low.clone()), true),
        (_, Some(step), _) if constraints.non_divisors.iter().any(|other| (step / *other).is_integer()) => (None, true),
        (_, Some(step), _) => {
            let reach = TRIES + constraints.excluded.len();
            let mut tried = 0;
            let found = constraints.multiples(step, reach).inspect(|_| tried += 1).find_map(test);
            (found, tried < reach)
        }
        (_, None, _) => {
            let tenths = (1..=24).map(|digits| BigRational::from_integer(10.into()).pow(-digits));
            let mut steps = [BigRational::one(), BigRational::new(1.into(), 2.into())].into_iter().chain(tenths);
            let reach = 3 + constraints.excluded.len();
            (steps.find_map(|step| constraints.multiples(&step, reach).find_map(&mut test)), false)
        }
    };
    match found {
        None if !exhaustive || unwritable => constraints.near_bounds().map(Some).ok_or(UNWRITABLE),
        found => Ok(found),
    }
}

impl<'a> Constraints<'a> {
    fn new(terms: &'a Terms, facts: &[Term]) -> Self {
        let mut constraints = Self::default();
        for fact in facts {
            match (terms.node(*fact), fact.is_positive()) {
                (Node::Above { limit, strict }, above) => {
                    if above {
                        constraints.low = constraints.low.max(Some(limit));
                    } else {
                        constraints.high = Some(constraints.high.map_or(&**limit, |high| high.min(limit)));
                    }
                    // The limit itself is ruled out by "above it", and by "not at or above it".
                    if *strict == above {
                        constraints.excluded.insert(&**limit);
                    }
                }
                (Node::Multiple(step), true) => {
                    // With a / b in lowest terms as p / q, the least common multiple of a and b is a * q.
                    let common = |other: BigRational| &other * (&other / &**step).denom();
                    constraints.step = Some(constraints.step.take().map_or_else(|| (**step).clone(), common));
                }
                (Node::Multiple(step), false) => constraints.non_divisors.push(step),
                (Node::Numbers(members), true) => {
                    constraints.among.get_or_insert_with(|| members.iter().collect()).retain(|n| members.contains(n));
                }
                (Node::Numbers(members), false) => constraints.excluded.extend(members.iter()),
                _ => {}
            }
        }
        constraints
    }

    fn admit(&self, number: &BigRational) -> bool {
        !self.excluded.contains(number)
            && self.low.is_none_or(|low| number >= low)
            && self.high.is_none_or(|high| number <= high)
            && self.step.iter().all(|step| (number / step).is_integer())
            && !self.non_divisors.iter().any(|step| (number / *step).is_integer())
            && self.among.as_ref().is_none_or(|members| members.contains(&number))
    }

    /// The multiples of `step` within the bounds, outwards from the one nearest to `step`, at most `reach` each way.
    fn multiples(&self, step: &BigRational, reach: usize) -> impl Iterator<Item = BigRational> {
        let low = self.low.map(|low| (low / step).ceil() * step);
        let high = self.high.map(|high| (high / step).floor() * step);
        let start = low.into_iter().fold(high.into_iter().fold(step.clone(), Ord::min), Ord::max);
        let within = |n: &BigRational| self.low.is_none_or(|low| n >= low) && self.high.is_none_or(|high| n <= high);
        let down = std::iter::successors(Some(&start - step), move |n| Some(n - step)).take_while(within);
        let up = std::iter::successors(Some(start), move |n| Some(n + step)).take_while(within);
        up.take(reach).chain(down.take(reach))
    }

    /// Far from 1, JSON numbers are too sparse or too fine for stepping to land on one.
    fn near_bounds(&self) -> Option<Value> {
        let bounds = self.low.into_iter().chain(self.high).chain(&self.step).filter_map(ToPrimitive::to_f64);
        let floats = bounds.flat_map(|x| {
            let walk = |next: fn(f64) -> f64| std::iter::successors(Some(x), move |x| Some(next(*x))).take(TRIES);
            let scaled = [2.0, 3.0, 10.0, 0.5].map(|factor| x * factor);
            scaled.into_iter().chain(walk(f64::next_up)).chain(walk(f64::next_down))
        });
        floats.filter_map(Number::from_f64).find(|n| self.admit(&number::exact(n))).map(Value::Number)
    }
}
