//! Resolves names and checks types, refusing what cel-go's checker refuses.

mod calls;
mod checker;
mod macros;

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr, ListExpr, LiteralValue, MapExpr, SelectExpr};

use self::checker::{Checked, Checker, access, dotted_name, refuse};
use crate::tree::{Access, Item, Node};
use crate::types::{DYN, STRING, Type};
use crate::value::Value;
use crate::{Budget, CompileError};

/// The types that an expression can name.
const TYPES: &str = "bool int uint double string bytes list map null_type type optional_type \
    google.protobuf.Duration google.protobuf.Timestamp net.IP net.CIDR";

/// Returns the checked expression, and the steps spent on compiling its regular expressions.
pub fn check(syntax: &IdedExpr) -> Checked<(Node, u64)> {
    let mut checker = Checker { locals: Vec::new(), budget: Budget::new(Budget::PER_EVALUATION) };
    Ok((checker.check(syntax)?.0, checker.budget.spent()))
}

fn type_named(name: &str) -> Option<(Node, Type)> {
    let name = TYPES.split(' ').find(|known| *known == name)?;
    Some((Node::Constant(Value::Type(name)), Type::named("type")))
}

/// The common type of a literal's items, given that of the items so far and that of the next.
fn widen(so_far: Option<Type>, next: Type) -> Option<Type> {
    match so_far {
        Some(so_far) => Some(so_far.unify(&next).unwrap_or(DYN)),
        None => Some(next),
    }
}

fn literal(literal: &LiteralValue) -> (Node, Type) {
    let value = match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(flag) => Value::Bool(*flag.inner()),
        LiteralValue::Int(number) => Value::Int(*number.inner()),
        LiteralValue::UInt(number) => Value::Uint(*number.inner()),
        LiteralValue::Double(number) => Value::Double(*number.inner()),
        LiteralValue::String(text) => Value::text(text.inner()),
        LiteralValue::Bytes(bytes) => Value::Bytes(bytes.inner().into()),
    };
    let checked_type = Type::named(value.type_name());
    (Node::Constant(value), checked_type)
}

impl Checker {
    fn check(&mut self, syntax: &IdedExpr) -> Checked {
        match &syntax.expr {
            Expr::Literal(value) => Ok(literal(value)),
            Expr::Ident(name) => self.variable(name),
            Expr::Select(select) => self.select(syntax, select),
            Expr::Call(call) => self.call(call),
            Expr::List(list) => self.list(list).map(|(node, checked_type, _)| (node, checked_type)),
            Expr::Map(map) => self.map(map),
            Expr::Comprehension(expansion) => self.comprehension(expansion),
            Expr::Struct(message) => refuse(format!("unknown message type {:?}", message.type_name)),
            Expr::Unspecified => refuse("syntax error: incomplete expression"),
        }
    }

    fn condition(&mut self, syntax: &IdedExpr) -> Checked<Node> {
        match self.check(syntax)? {
            (node, Type("bool" | "dyn", _)) => Ok(node),
            (_, checked_type) => refuse(format!("a condition must be bool, not {checked_type}")),
        }
    }

    fn variable(&self, name: &str) -> Checked {
        if let Some(index) = self.locals.iter().rposition(|(local, _)| local == name) {
            return Ok((Node::Local(index), self.locals[index].1.clone()));
        }
        match name.trim_start_matches('.') {
            "managedCluster" => Ok((Node::Cluster, Type::of("map", [STRING, DYN]))),
            name => type_named(name).ok_or_else(|| {
                CompileError::new(format!("unknown variable {name:?}; the only variable is managedCluster"))
            }),
        }
    }

    fn select(&mut self, syntax: &IdedExpr, select: &SelectExpr) -> Checked {
        if let Some(named) = dotted_name(syntax).and_then(|name| type_named(&name)) {
            return Ok(named);
        }
        let mode = if select.test { Access::Presence } else { Access::Required };
        access(mode, self.check(&select.operand)?, Node::Constant(Value::text(&select.field)), None)
    }

    fn item(&mut self, syntax: &IdedExpr, optional: bool) -> Checked<(Item, Type)> {
        let (value, checked_type) = self.check(syntax)?;
        match if optional { checked_type.inner() } else { Some(checked_type.clone()) } {
            Some(checked_type) => Ok((Item { value, optional }, checked_type)),
            None => refuse(format!("an item marked with ? must be optional, not {checked_type}")),
        }
    }

    /// Also gives the type of each item.
    fn list(&mut self, list: &ListExpr) -> Checked<(Node, Type, Vec<Type>)> {
        let mut items = Vec::new();
        let mut types = Vec::new();
        for (index, syntax) in list.elements.iter().enumerate() {
            let (item, checked_type) = self.item(syntax, list.optional_indices.binary_search(&index).is_ok())?;
            items.push(item);
            types.push(checked_type);
        }
        let common = types.iter().cloned().fold(None, widen).unwrap_or(DYN);
        Ok((Node::List(items), Type::of("list", [common]), types))
    }

    fn map(&mut self, map: &MapExpr) -> Checked {
        let mut entries = Vec::new();
        let mut keys = None;
        let mut values = None;
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { return refuse("a map holds keys, not fields") };
            let (key, key_type) = self.check(&entry.key)?;
            let (item, value_type) = self.item(&entry.value, entry.optional)?;
            keys = widen(keys, key_type);
            values = widen(values, value_type);
            entries.push((key, item));
        }
        Ok((Node::Map(entries), Type::of("map", [keys.unwrap_or(DYN), values.unwrap_or(DYN)])))
    }
}
