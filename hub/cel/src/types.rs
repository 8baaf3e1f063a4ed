//! Static types, and the signatures that functions are declared with. The rules are those of cel-go's checker.

use std::fmt;

/// A name and its parameters. In a signature, `A` and `B` stand for any one type.
#[derive(Clone, Debug, PartialEq)]
pub struct Type(pub &'static str, pub Vec<Type>);

pub const DYN: Type = Type::named("dyn");
pub const BOOL: Type = Type::named("bool");
pub const STRING: Type = Type::named("string");

/// A type with more parts counts as `dyn`. Otherwise each macro in a chain could double its size.
const MAX_PARTS: usize = 32;

impl Type {
    pub const fn named(name: &'static str) -> Self {
        Self(name, Vec::new())
    }

    pub fn of<const N: usize>(name: &'static str, parameters: [Type; N]) -> Self {
        Self(name, parameters.map(|inner| if inner.parts() > MAX_PARTS { DYN } else { inner }).into())
    }

    fn parts(&self) -> usize {
        1 + self.1.iter().map(Self::parts).sum::<usize>()
    }

    /// Parses a type in a signature, such as `map<string,list<string>>`. Only the last parameter may have parameters.
    fn parse(text: &'static str) -> Self {
        match text.strip_suffix('>').and_then(|text| text.split_once('<')) {
            Some((name, inner)) => Self(name, inner.splitn(2, ',').map(Self::parse).collect()),
            None => Self::named(text),
        }
    }

    /// The type inside this one, if it can be an optional.
    pub fn inner(&self) -> Option<Type> {
        match self.0 {
            "optional" => self.1.first().cloned(),
            "dyn" => Some(DYN),
            _ => None,
        }
    }

    /// The more general of the two, if they are compatible.
    pub fn unify(&self, other: &Self) -> Option<Self> {
        let nullable =
            |name| !matches!(name, "bool" | "int" | "uint" | "double" | "string" | "bytes" | "list" | "map" | "type");
        match (self.0, other.0) {
            ("dyn", _) | (_, "dyn") => Some(DYN),
            ("null_type", name) if nullable(name) => Some(other.clone()),
            (name, "null_type") if nullable(name) => Some(self.clone()),
            (left, right) if left == right => {
                Some(Self(left, self.1.iter().zip(&other.1).map(|(a, b)| a.unify(b)).collect::<Option<_>>()?))
            }
            _ => None,
        }
    }

    fn variable(&self) -> Option<usize> {
        ["A", "B"].iter().position(|name| *name == self.0)
    }

    /// Whether an argument of type `given` fits this parameter. `bound` has the types that `A` and `B` stand for so far.
    fn accepts(&self, given: &Self, bound: &mut [Option<Type>; 2]) -> bool {
        match self.variable() {
            Some(index) => {
                bound[index] = bound[index].as_ref().unwrap_or(given).unify(given);
                bound[index].is_some()
            }
            None if self.0 == given.0 => {
                self.1.iter().zip(&given.1).all(|(parameter, given)| parameter.accepts(given, bound))
            }
            None => self.unify(given).is_some(),
        }
    }

    fn substitute(&self, bound: &[Option<Type>; 2]) -> Self {
        match self.variable() {
            Some(index) => bound[index].clone().filter(|found| found.parts() <= MAX_PARTS).unwrap_or(DYN),
            None => Self(self.0, self.1.iter().map(|inner| inner.substitute(bound)).collect()),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.1.is_empty() { f.write_str(self.0) } else { write!(f, "{}({})", self.0, join_types(&self.1)) }
    }
}

fn join_types(types: &[Type]) -> String {
    types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ")
}

/// Shows a call as it is written, with types in place of values.
pub fn show_call(name: &str, method: bool, types: &[Type]) -> String {
    match types {
        [receiver, rest @ ..] if method => format!("{receiver}.{name}({})", join_types(rest)),
        _ => format!("{name}({})", join_types(types)),
    }
}

pub struct Signature {
    pub name: &'static str,
    pub method: bool,
    pub parameters: Vec<Type>,
    result: Type,
}

impl Signature {
    /// Parses `name parameter… result`. A method's name starts with a dot. If a type contains `T`, the result has one
    /// signature for each type that has an order.
    pub fn parse(text: &'static str) -> Vec<Self> {
        const ORDERED: [&str; 8] = ["int", "uint", "double", "bool", "duration", "timestamp", "string", "bytes"];
        fn fill(Type(name, inner): Type, with: &'static str) -> Type {
            Type(if name == "T" { with } else { name }, inner.into_iter().map(|inner| fill(inner, with)).collect())
        }
        let (name, types) = text.trim().split_once(' ').unwrap_or_default();
        let variants = if types.contains('T') { &ORDERED[..] } else { &ORDERED[..1] };
        let variant = |with: &&'static str| {
            let mut parameters: Vec<_> = types.split(' ').map(|word| fill(Type::parse(word), with)).collect();
            let result = parameters.pop().unwrap_or(DYN);
            Self { name: name.trim_start_matches('.'), method: name.starts_with('.'), parameters, result }
        };
        variants.iter().map(variant).collect()
    }

    /// The type of the result, if the arguments fit.
    pub fn apply(&self, arguments: &[Type]) -> Option<Type> {
        let mut bound = [None, None];
        let fits = self.parameters.len() == arguments.len()
            && self.parameters.iter().zip(arguments).all(|(parameter, given)| parameter.accepts(given, &mut bound));
        fits.then(|| self.result.substitute(&bound))
    }
}
