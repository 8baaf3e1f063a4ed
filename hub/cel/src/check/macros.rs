//! Checks the macros that bind a variable, such as `all` and `map`.
//!
//! The parser has already expanded the standard ones into folds, so each is recognized by its initial value and step.

use cel::IdedExpr;
use cel::common::ast::{ComprehensionExpr, Expr, LiteralValue};

use super::checker::{Checked, Checker, refuse};
use crate::tree::{Comprehension, Macro, Node};
use crate::types::{BOOL, DYN, Type};
use crate::value::Value;

/// The arguments of a call or the items of a list.
fn parts(syntax: &IdedExpr) -> &[IdedExpr] {
    match &syntax.expr {
        Expr::Call(call) => &call.args,
        Expr::List(list) => &list.elements,
        _ => &[],
    }
}

impl Checker {
    pub(super) fn comprehension(&mut self, expansion: &ComprehensionExpr) -> Checked {
        let (range, checked_type) = self.check(&expansion.iter_range)?;
        let item = match checked_type.0 {
            "list" | "map" => checked_type.1[0].clone(),
            "dyn" => DYN,
            _ => return refuse(format!("a macro needs a list or a map, not {checked_type}")),
        };
        self.locals.push((expansion.iter_var.clone(), item));
        let (kind, filter, (body, result)) = match (&expansion.accu_init.expr, parts(&expansion.loop_step)) {
            (Expr::Literal(LiteralValue::Boolean(all)), [_, test]) => {
                (if *all.inner() { Macro::All } else { Macro::Exists }, None, (self.condition(test)?, BOOL))
            }
            (Expr::Literal(_), [test, ..]) => (Macro::ExistsOne, Some(test), (Node::Constant(Value::Null), BOOL)),
            (_, [test, append, _]) => (Macro::Collect, Some(test), self.appended(append)?),
            _ => (Macro::Collect, None, self.appended(&expansion.loop_step)?),
        };
        let filter = filter.map(|test| self.condition(test)).transpose()?;
        self.locals.pop();
        Ok((Node::Comprehension(Box::new(Comprehension { kind, range, filter, body })), result))
    }

    /// Checks the `item` of `result + [item]`, and gives the type of a list of them.
    fn appended(&mut self, step: &IdedExpr) -> Checked {
        let Some([item]) = parts(step).last().map(parts) else { return refuse("unknown macro") };
        let (node, checked_type) = self.check(item)?;
        Ok((node, Type::of("list", [checked_type])))
    }

    pub(super) fn optional_macro(
        &mut self,
        kind: Macro,
        range: &IdedExpr,
        name: &IdedExpr,
        body: &IdedExpr,
    ) -> Checked {
        let (range, checked_type) = self.check(range)?;
        let (Expr::Ident(name), Some(inner)) = (&name.expr, checked_type.inner()) else {
            return refuse("optMap and optFlatMap need an optional, a variable's name and an expression");
        };
        self.locals.push((name.clone(), inner));
        let (body, checked_type) = self.check(body)?;
        self.locals.pop();
        let result = match kind {
            Macro::OptMap => Type::of("optional", [checked_type]),
            _ if checked_type.inner().is_some() => checked_type,
            _ => return refuse(format!("optFlatMap must give an optional, not {checked_type}")),
        };
        Ok((Node::Comprehension(Box::new(Comprehension { kind, range, filter: None, body })), result))
    }
}
