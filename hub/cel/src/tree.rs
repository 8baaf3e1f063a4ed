//! A checked expression, with its names resolved and its macros recognised.

use crate::library::Overload;
use crate::value::Value;

pub enum Node {
    Constant(Value),
    /// The variable `managedCluster`.
    Cluster,
    /// A macro's variable, counted from the outermost.
    Local(usize),
    /// A container and a key or an index.
    Access(Access, Box<[Node; 2]>),
    /// The overloads that the static types allow, and the arguments with any receiver first.
    Call(Vec<&'static Overload>, Vec<Node>),
    /// A cluster and the name of a score resource.
    Scores(Box<[Node; 2]>),
    /// `||` if `decisive` is true, and `&&` if it is false: one term with that value decides the result.
    Logic {
        decisive: bool,
        terms: Vec<Node>,
    },
    Conditional(Box<[Node; 3]>),
    /// An optional and its fallback: `orValue` when it unwraps, else `or`.
    Fallback {
        unwrap: bool,
        parts: Box<[Node; 2]>,
    },
    List(Vec<Item>),
    Map(Vec<(Node, Item)>),
    Comprehension(Box<Comprehension>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Required,
    Optional,
    Presence,
}

/// A value in a literal. An optional one is left out when it is empty.
pub struct Item {
    pub value: Node,
    pub optional: bool,
}

pub struct Comprehension {
    pub kind: Macro,
    pub range: Node,
    pub filter: Option<Node>,
    pub body: Node,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Macro {
    All,
    Exists,
    ExistsOne,
    /// Both `map` and `filter`.
    Collect,
    OptMap,
    OptFlatMap,
}

impl Node {
    pub fn children(&self) -> Vec<&Node> {
        match self {
            Self::Constant(_) | Self::Cluster | Self::Local(_) => Vec::new(),
            Self::Access(_, parts) | Self::Scores(parts) | Self::Fallback { parts, .. } => parts.iter().collect(),
            Self::Call(_, terms) | Self::Logic { terms, .. } => terms.iter().collect(),
            Self::Conditional(parts) => parts.iter().collect(),
            Self::List(items) => items.iter().map(|item| &item.value).collect(),
            Self::Map(entries) => entries.iter().flat_map(|(key, item)| [key, &item.value]).collect(),
            Self::Comprehension(comprehension) => {
                [&comprehension.range, &comprehension.body].into_iter().chain(&comprehension.filter).collect()
            }
        }
    }
}
