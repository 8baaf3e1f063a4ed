//! Kubernetes' quantity library.

use std::sync::Arc;

use super::operators::in_range;
use crate::EvalError::{Invalid, Other};
use crate::value::Value::{Bool, Double, Int, Quantity as Amount, Str};
use crate::value::{Outcome, Quantity};

functions! { budget =>
    "quantity string Quantity", [Str(text)] => Amount(Arc::new(Quantity::parse(text).ok_or(Invalid("quantity"))?));
    "isQuantity string bool", [Str(text)] => Bool(Quantity::parse(text).is_some());
    // Kubernetes documents `sign` as a method but implements it as a function, so both work.
    "sign Quantity int | .sign Quantity int", [Amount(a)] => Int(a.sign());
    ".isGreaterThan Quantity Quantity bool", [Amount(a), Amount(b)] => Bool(a.order(b).is_gt());
    ".isLessThan Quantity Quantity bool", [Amount(a), Amount(b)] => Bool(a.order(b).is_lt());
    ".compareTo Quantity Quantity int", [Amount(a), Amount(b)] => Int(a.order(b) as i64);
    ".add Quantity Quantity Quantity", [Amount(a), Amount(b)] => to_value(a.checked_add(**b))?;
    ".add Quantity int Quantity", [Amount(a), Int(b)] => to_value(a.checked_add(Quantity::whole(*b)))?;
    ".sub Quantity Quantity Quantity", [Amount(a), Amount(b)] => to_value(a.checked_sub(**b))?;
    ".sub Quantity int Quantity", [Amount(a), Int(b)] => to_value(a.checked_sub(Quantity::whole(*b)))?;
    ".isInteger Quantity bool", [Amount(a)] => Bool(a.integer().is_some());
    ".asInteger Quantity int", [Amount(a)] => Int(a.integer().ok_or(Other("quantity is not an integer"))?);
    ".asApproximateFloat Quantity double", [Amount(a)] => Double(a.approximate());
}

fn to_value(result: Option<Quantity>) -> Outcome {
    Ok(Amount(Arc::new(in_range(result)?)))
}
