//! Conversions between the basic types, and from JSON. Text is read and written as Go does it.

use super::operators::in_range;
use crate::EvalError::Invalid;
use crate::digits::digits;
use crate::value::Value::{self, *};

functions! { budget =>
    "dyn A dyn", [value, ..] => value.clone();
    "type A type", [value] => Type(value.type_name());

    "bool bool bool", [Bool(flag)] => Bool(*flag);
    "bool string bool", [Str(text)] => match &**text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Bool(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Bool(false),
        _ => return Err(Invalid("bool")),
    };

    "int int int | int uint int", [number @ (Int(_) | Uint(_))] => Int(in_range(number.whole().and_then(narrow))?);
    "int double int", [Double(number)] => Int(in_range((number.abs() < i64::MAX as f64).then_some(*number as i64))?);
    "int string int", [Str(text)] => Int(text.parse().or(Err(Invalid("int")))?);

    "uint uint uint | uint int uint", [number @ (Int(_) | Uint(_))] => Uint(in_range(number.whole().and_then(narrow))?);
    "uint double uint", [Double(number)]
        => Uint(in_range((0.0..u64::MAX as f64).contains(number).then_some(*number as u64))?);
    "uint string uint", [Str(text)] => Uint(digits(text).ok_or(Invalid("uint"))?);

    "double double double | double int double | double uint double", [number @ (Int(_) | Uint(_) | Double(_))]
        => Double(in_range(number.number())?);
    "double string double", [Str(text)] => {
        let overflowed = |number: &f64| number.is_infinite() && text.contains(|c: char| c.is_ascii_digit());
        Double(text.parse().ok().filter(|number| !overflowed(number)).ok_or(Invalid("double"))?)
    };

    "string string string", [text @ Str(_)] => text.clone();
    "string bool string", [Bool(flag)] => Value::text(flag.to_string());
    "string int string", [Int(number)] => Value::text(number.to_string());
    "string uint string", [Uint(number)] => Value::text(number.to_string());
    "string double string", [Double(number)] => Value::text(shortest(*number));
    "string bytes string", [Bytes(bytes)] => Value::text(str::from_utf8(bytes).or(Err(Invalid("UTF-8")))?);

    "bytes bytes bytes", [bytes @ Bytes(_)] => bytes.clone();
    "bytes string bytes", [Str(text)] => Bytes(text.as_bytes().into());

    ".parseJSON string dyn", [Str(text)] => {
        // Charge for the values that the text can hold before parsing it.
        let parts = text.bytes().map(|byte| match byte { b'{' => 20, b'[' | b',' | b':' => 3, _ => 0 });
        budget.charge(parts.sum())?;
        Value::from_json(&serde_json::from_str(text).or(Err(Invalid("JSON")))?, false)
    };
}

fn narrow<T: TryFrom<i128>>(whole: i128) -> Option<T> {
    whole.try_into().ok()
}

/// Go's `%g`.
fn shortest(number: f64) -> String {
    match number.abs() {
        f64::INFINITY => if number > 0.0 { "+Inf" } else { "-Inf" }.to_owned(),
        size if size >= 1e6 || (size > 0.0 && size < 1e-4) => signed_exponent(&format!("{number:e}")),
        _ => number.to_string(),
    }
}

/// Turns Rust's `1e6` into Go's `1e+06`.
pub fn signed_exponent(text: &str) -> String {
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    format!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or_default())
}
