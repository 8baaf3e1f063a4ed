//! Functions on lists, maps and optionals.

use std::cmp::Ordering;

use super::operators::{add, order};
use crate::EvalError::{Other, WrongTypes};
use crate::value::Outcome;
use crate::value::Value::{self, *};

functions! { budget =>
    "size list<A> int | .size list<A> int", [List(list)] => Int(list.len() as i64);
    "size map<A,B> int | .size map<A,B> int", [Map(map)] => Int(map.len() as i64);
    ".indexOf list<A> A int", [List(list), wanted] => position(list.iter().position(|item| item == wanted));
    ".lastIndexOf list<A> A int", [List(list), wanted] => position(list.iter().rposition(|item| item == wanted));
    ".isSorted list<T> bool", [List(list)] if ordered(list)
        => Bool(list.is_sorted_by(|a, b| a.order(b) != Some(Ordering::Greater)));
    ".min list<T> T", [List(list)] if ordered(list) => extreme(list, Ordering::Greater)?;
    ".max list<T> T", [List(list)] if ordered(list) => extreme(list, Ordering::Less)?;
    ".sum list<int> int", [List(list)] if matches!(list.first(), None | Some(Int(_))) => sum(list, Int(0))?;
    ".sum list<uint> uint", [List(list)] if matches!(list.first(), None | Some(Uint(_))) => sum(list, Uint(0))?;
    ".sum list<double> double", [List(list)] if matches!(list.first(), None | Some(Double(_)))
        => sum(list, Double(0.0))?;
    ".sum list<duration> duration", [List(list)] => sum(list, Duration(0))?;

    "optional.of A optional<A>", [value] => Value::optional(Some(value.clone()));
    "optional.ofNonZeroValue A optional<A>", [value] => Value::optional((!is_zero(value)).then(|| value.clone()));
    "optional.none optional<A>", [] => Optional(None);
    ".hasValue optional<A> bool", [Optional(inner)] => Bool(inner.is_some());
    ".value optional<A> A", [Optional(inner)] => inner.as_deref().ok_or(Other("empty optional"))?.clone();
    ".first list<A> optional<A>", [List(list)] => Value::optional(list.first().cloned());
    ".last list<A> optional<A>", [List(list)] => Value::optional(list.last().cloned());
    "optional.unwrap list<optional<A>> list<A> | .unwrapOpt list<optional<A>> list<A>", [List(list)] => unwrap(list)?;
}

fn position(index: Option<usize>) -> Value {
    Int(index.map_or(-1, |index| index as i64))
}

/// Whether every item is of a type that has an order.
fn ordered(list: &[Value]) -> bool {
    list.iter().all(|item| matches!(item, Double(_)) || order(item, item).is_ok())
}

/// The minimum or the maximum. The best item so far is replaced if comparing it with a later one gives `beaten`.
fn extreme(list: &[Value], beaten: Ordering) -> Outcome {
    let best = list.iter().reduce(|best, item| if best.order(item) == Some(beaten) { item } else { best });
    best.cloned().ok_or(Other("empty list"))
}

fn sum(list: &[Value], zero: Value) -> Outcome {
    list.iter().try_fold(zero, |sum, item| add(&sum, item))
}

fn unwrap(list: &[Value]) -> Outcome {
    let inner = list.iter().filter_map(|item| match item {
        Optional(inner) => inner.as_deref().cloned().map(Ok),
        _ => Some(Err(WrongTypes("unwrap"))),
    });
    inner.collect::<Outcome<Vec<_>>>().map(Value::list)
}

fn is_zero(value: &Value) -> bool {
    match value {
        Null | Bool(false) | Duration(0) => true,
        Str(text) => text.is_empty(),
        Bytes(bytes) => bytes.is_empty(),
        List(list) => list.is_empty(),
        Map(map) => map.is_empty(),
        Timestamp(at) => *at == super::time::EARLIEST,
        _ => value.whole() == Some(0),
    }
}
