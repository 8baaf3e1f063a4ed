//! Evaluates a checked expression. Every node, and every value that is read or built, is charged to the budget.

use berth_crds::names::clip;

use crate::library::Overload;
use crate::tree::{Access, Comprehension, Item, Macro, Node};
use crate::value::{Key, Outcome, Value, find};
use crate::{Budget, EvalError, Facts, Scores};

/// Bounds the recursion of comparing and dropping a value. No parsed JSON is this deep.
const MAX_VALUE_DEPTH: usize = 160;

pub fn eval(root: &Node, facts: &Facts, scores: &Scores<'_>, budget: &mut Budget) -> Outcome {
    Evaluator { facts, scores, budget, locals: Vec::new() }.eval(root)
}

struct Evaluator<'a> {
    facts: &'a Facts,
    scores: &'a Scores<'a>,
    budget: &'a mut Budget,
    locals: Vec<Value>,
}

impl Evaluator<'_> {
    fn eval(&mut self, node: &Node) -> Outcome {
        self.budget.charge(1)?;
        let value = match node {
            Node::Constant(value) => Ok(value.clone()),
            Node::Cluster => Ok(self.facts.value()),
            Node::Local(index) => Ok(self.locals[*index].clone()),
            Node::Access(mode, parts) => self.access(*mode, parts),
            Node::Call(overloads, arguments) => self.call(overloads, arguments),
            Node::Scores(parts) => self.scores(parts),
            Node::Logic { decisive, terms } => short_circuit(*decisive, terms.iter().map(|term| self.eval_bool(term))),
            Node::Conditional(parts) => {
                self.eval_bool(&parts[0]).and_then(|yes| self.eval(&parts[if yes { 1 } else { 2 }]))
            }
            Node::Fallback { unwrap, parts } => self.fallback(*unwrap, parts),
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Comprehension(comprehension) => self.comprehension(comprehension),
        }?;
        if value.depth() > MAX_VALUE_DEPTH { Err(EvalError::Other("value nested too deeply")) } else { Ok(value) }
    }

    fn eval_bool(&mut self, node: &Node) -> Outcome<bool> {
        match self.eval(node)? {
            Value::Bool(is_true) => Ok(is_true),
            other => Err(EvalError::NotBool(other.type_name())),
        }
    }

    fn access(&mut self, mode: Access, [container, key]: &[Node; 2]) -> Outcome {
        let mut container = self.eval(container)?;
        let key = self.eval(key)?;
        self.budget.charge(key.weight() - 1)?;
        let mut optional = mode == Access::Optional;
        if let Value::Optional(inner) = container {
            optional = true;
            container = inner.map_or(Value::Null, |inner| (*inner).clone());
        }
        let found = match &container {
            Value::Map(map) => find(map, &key),
            Value::List(list) => {
                let index = key.whole().ok_or(EvalError::Invalid("list index"))?;
                usize::try_from(index).ok().and_then(|index| list.get(index))
            }
            _ => None,
        };
        match (found, &key) {
            _ if mode == Access::Presence => Ok(Value::Bool(found.is_some())),
            _ if optional => Ok(Value::optional(found.cloned())),
            (Some(value), _) => Ok(value.clone()),
            (None, Value::Str(key)) => Err(EvalError::NoKey(clip(key, 80))),
            (None, _) if matches!(container, Value::List(_)) => Err(EvalError::OutOfRange("index")),
            (None, _) => Err(EvalError::Other("no such key")),
        }
    }

    fn call(&mut self, overloads: &[&'static Overload], arguments: &[Node]) -> Outcome {
        let mut values = Vec::with_capacity(arguments.len());
        for argument in arguments {
            values.push(self.eval(argument)?);
        }
        for overload in overloads {
            if let Some(result) = overload.call(&values, self.budget)? {
                return Ok(result);
            }
        }
        Err(EvalError::WrongTypes(overloads[0].signature.name))
    }

    fn scores(&mut self, [cluster, name]: &[Node; 2]) -> Outcome {
        let name_of = |cluster: Value| {
            ["metadata", "name"].into_iter().try_fold(cluster, |value, key| match value {
                Value::Map(map) => find(&map, &Value::text(key)).cloned(),
                _ => None,
            })
        };
        if !matches!(cluster, Node::Cluster) && name_of(self.eval(cluster)?) != name_of(self.facts.value()) {
            return Err(EvalError::Other("scores of something other than managedCluster"));
        }
        let Value::Str(name) = self.eval(name)? else { return Err(EvalError::WrongTypes("scores")) };
        self.budget.charge_bytes(name.len())?;
        let items = (self.scores)(&name).ok_or_else(|| EvalError::NoScore(clip(&name, 80)))?;
        let item =
            |(name, value): (String, i64)| Value::object([("name", Value::text(name)), ("value", Value::Int(value))]);
        let list = Value::list(items.into_iter().map(item));
        self.budget.charge(2 * list.weight())?;
        Ok(list)
    }

    fn eval_optional(&mut self, node: &Node) -> Outcome<Option<Value>> {
        match self.eval(node)? {
            Value::Optional(inner) => Ok(inner.as_deref().cloned()),
            _ => Err(EvalError::Other("not an optional")),
        }
    }

    fn fallback(&mut self, unwrap: bool, [first, second]: &[Node; 2]) -> Outcome {
        match (self.eval_optional(first)?, unwrap) {
            (Some(value), true) => Ok(value),
            (None, true) => self.eval(second),
            (None, false) => self.eval_optional(second).map(Value::optional),
            (inner, false) => Ok(Value::optional(inner)),
        }
    }

    fn item(&mut self, item: &Item) -> Outcome<Option<Value>> {
        if item.optional { self.eval_optional(&item.value) } else { self.eval(&item.value).map(Some) }
    }

    fn list(&mut self, items: &[Item]) -> Outcome {
        self.budget.charge(2)?;
        let mut values = Vec::new();
        for item in items {
            values.extend(self.item(item)?);
        }
        Ok(Value::list(values))
    }

    fn map(&mut self, entries: &[(Node, Item)]) -> Outcome {
        self.budget.charge(10)?;
        let mut pairs = Vec::new();
        for (key, item) in entries {
            let key = self.eval(key)?;
            self.budget.charge(key.weight())?;
            let key = Key::of(&key).ok_or(EvalError::Invalid("map key"))?;
            pairs.extend(self.item(item)?.map(|value| (key, value)));
        }
        Ok(Value::map(pairs))
    }

    fn with_local<T>(&mut self, local: Value, work: impl FnOnce(&mut Self) -> T) -> T {
        self.locals.push(local);
        let result = work(self);
        self.locals.pop();
        result
    }

    fn comprehension(&mut self, comprehension: &Comprehension) -> Outcome {
        if matches!(comprehension.kind, Macro::OptMap | Macro::OptFlatMap) {
            let Some(inner) = self.eval_optional(&comprehension.range)? else { return Ok(Value::Optional(None)) };
            let value = self.with_local(inner, |evaluator| evaluator.eval(&comprehension.body))?;
            return Ok(if comprehension.kind == Macro::OptMap { Value::optional(Some(value)) } else { value });
        }
        match self.eval(&comprehension.range)? {
            Value::List(list) => self.iterate(comprehension, &mut list.iter().cloned()),
            Value::Map(map) => self.iterate(comprehension, &mut map.keys().map(Key::value)),
            _ => Err(EvalError::Other("not a list or a map")),
        }
    }

    fn iterate(&mut self, comprehension: &Comprehension, items: &mut dyn Iterator<Item = Value>) -> Outcome {
        if matches!(comprehension.kind, Macro::All | Macro::Exists) {
            return short_circuit(
                comprehension.kind == Macro::Exists,
                items.map(|item| self.with_local(item, |evaluator| evaluator.eval_bool(&comprehension.body))),
            );
        }
        let mut kept = Vec::new();
        for item in items {
            kept.extend(self.with_local(item, |evaluator| match &comprehension.filter {
                Some(filter) if !evaluator.eval_bool(filter)? => Ok(None),
                _ => evaluator.eval(&comprehension.body).map(Some),
            })?);
        }
        Ok(if comprehension.kind == Macro::ExistsOne { Value::Bool(kept.len() == 1) } else { Value::list(kept) })
    }
}

/// Evaluates `||` if `decisive` is true, and `&&` if it is false.
///
/// As CEL requires, a term with that value decides the result even after another term has failed. Only running out of
/// budget stops the evaluation at once.
fn short_circuit(decisive: bool, terms: impl Iterator<Item = Outcome<bool>>) -> Outcome {
    let mut result = Ok(Value::Bool(!decisive));
    for term in terms {
        match term {
            Ok(is_true) if is_true == decisive => return Ok(Value::Bool(decisive)),
            Err(error) if error.is_exhausted() => return Err(error),
            Err(error) if result.is_ok() => result = Err(error),
            _ => {}
        }
    }
    result
}
