//! Arithmetic, comparison and membership. Whole numbers never wrap: overflow is an error.

use std::cmp::Ordering;

use super::time;
use crate::EvalError;
use crate::value::Value::{self, *};
use crate::value::{Outcome, find};

functions! { budget =>
    "== A A bool", [a, b] => Bool(a == b);
    "!= A A bool", [a, b] => Bool(a != b);
    "< T T bool", [a, b] => Bool(order(a, b)?.is_lt());
    "<= T T bool", [a, b] => Bool(order(a, b)?.is_le());
    "> T T bool", [a, b] => Bool(order(a, b)?.is_gt());
    ">= T T bool", [a, b] => Bool(order(a, b)?.is_ge());
    "! bool bool", [Bool(a)] => Bool(!a);
    "in A list<A> bool", [item, List(list)] => Bool(list.contains(item));
    "in A map<A,B> bool", [key, Map(map)] => Bool(find(map, key).is_some());

    "+ int int int | + uint uint uint | + double double double | + duration duration duration", [a, b]
        if matches!(a, Int(_) | Uint(_) | Double(_) | Duration(_)) && a.type_name() == b.type_name() => add(a, b)?;
    "+ string string string", [Str(a), Str(b)] => Value::text([&**a, &**b].concat());
    "+ bytes bytes bytes", [Bytes(a), Bytes(b)] => Bytes([&**a, &**b].concat().into());
    "+ list<A> list<A> list<A>", [List(a), List(b)] => Value::list(a.iter().chain(b.iter()).cloned());
    "+ timestamp duration timestamp | + duration timestamp timestamp",
        [Timestamp(at), Duration(by)] | [Duration(by), Timestamp(at)] => time::shift(*at, i128::from(*by))?;

    "- int int", [Int(a)] => Int(in_range(a.checked_neg())?);
    "- double double", [Double(a)] => Double(-a);
    "- int int int", [Int(a), Int(b)] => Int(in_range(a.checked_sub(*b))?);
    "- uint uint uint", [Uint(a), Uint(b)] => Uint(in_range(a.checked_sub(*b))?);
    "- double double double", [Double(a), Double(b)] => Double(a - b);
    "- duration duration duration", [Duration(a), Duration(b)] => Duration(in_range(a.checked_sub(*b))?);
    "- timestamp duration timestamp", [Timestamp(at), Duration(by)] => time::shift(*at, -i128::from(*by))?;
    "- timestamp timestamp duration", [Timestamp(a), Timestamp(b)]
        => Duration(in_range(a.duration_since(*b).as_nanos().try_into().ok())?);

    "* int int int", [Int(a), Int(b)] => Int(in_range(a.checked_mul(*b))?);
    "* uint uint uint", [Uint(a), Uint(b)] => Uint(in_range(a.checked_mul(*b))?);
    "* double double double", [Double(a), Double(b)] => Double(a * b);
    "/ int int int", [Int(a), Int(b)] => Int(divided(a.checked_div(*b), *b == 0)?);
    "/ uint uint uint", [Uint(a), Uint(b)] => Uint(divided(a.checked_div(*b), *b == 0)?);
    "/ double double double", [Double(a), Double(b)] => Double(a / b);
    "% int int int", [Int(a), Int(b)] => Int(divided(a.checked_rem(*b), *b == 0)?);
    "% uint uint uint", [Uint(a), Uint(b)] => Uint(divided(a.checked_rem(*b), *b == 0)?);
}

pub fn order(a: &Value, b: &Value) -> Outcome<Ordering> {
    a.order(b).ok_or(EvalError::WrongTypes("a comparison"))
}

pub fn add(a: &Value, b: &Value) -> Outcome {
    match (a, b) {
        (Int(a), Int(b)) => in_range(a.checked_add(*b)).map(Int),
        (Uint(a), Uint(b)) => in_range(a.checked_add(*b)).map(Uint),
        (Double(a), Double(b)) => Ok(Double(a + b)),
        (Duration(a), Duration(b)) => in_range(a.checked_add(*b)).map(Duration),
        _ => Err(EvalError::WrongTypes("+")),
    }
}

pub fn in_range<T>(result: Option<T>) -> Outcome<T> {
    result.ok_or(EvalError::OutOfRange("number"))
}

fn divided<T>(result: Option<T>, by_zero: bool) -> Outcome<T> {
    if by_zero { Err(EvalError::Other("division by zero")) } else { in_range(result) }
}
