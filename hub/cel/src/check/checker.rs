//! The checker's state, and the helpers that its parts share.

use cel::IdedExpr;
use cel::common::ast::Expr;

use crate::tree::{Access, Node};
use crate::types::{BOOL, DYN, Type};
use crate::{Budget, CompileError};

/// By default, a checked expression and its type.
pub type Checked<T = (Node, Type)> = Result<T, CompileError>;

pub struct Checker {
    /// The variables of the enclosing macros, the outermost first.
    pub locals: Vec<(String, Type)>,
    /// The budget for compiling constant regular expressions.
    pub budget: Budget,
}

pub fn refuse<T>(message: impl AsRef<str>) -> Checked<T> {
    Err(CompileError::new(message))
}

/// The name that `syntax` spells, such as `a.b.c`.
pub fn dotted_name(syntax: &IdedExpr) -> Option<String> {
    match &syntax.expr {
        Expr::Ident(name) => Some(name.trim_start_matches('.').to_owned()),
        Expr::Select(select) if !select.test => Some(dotted_name(&select.operand)? + "." + &select.field),
        _ => None,
    }
}

/// Checks `container.field`, or `container[key]` when there is the type of a key.
pub fn access(mode: Access, (container, checked_type): (Node, Type), key: Node, key_type: Option<Type>) -> Checked {
    let optional = checked_type.0 == "optional";
    let inner = if optional { &checked_type.1[0] } else { &checked_type };
    let result = match (inner.0, &inner.1[..], &key_type) {
        ("dyn", ..) => DYN,
        ("map", [_, value], None) => value.clone(),
        ("map", [keys, value], Some(key)) if keys.unify(key).is_some() => value.clone(),
        ("list", [item], Some(Type("int" | "dyn", _))) => item.clone(),
        (_, _, Some(key)) => return refuse(format!("{checked_type} cannot be indexed by {key}")),
        (_, _, None) => return refuse(format!("{checked_type} has no fields")),
    };
    let result = match mode {
        Access::Presence => BOOL,
        Access::Required if !optional => result,
        _ => Type::of("optional", [result]),
    };
    Ok((Node::Access(mode, Box::new([container, key])), result))
}
