//! Decides whether a pod may be evicted, and follows its move to the end.
//!
//! | Step | Module |
//! |---|---|
//! | Is the pod Misplaced, and what would replace it? | `targeted_pod`, `replacement` |
//! | Does it pass the checks that need only the snapshot? | `checks`, `destination` |
//! | Do its owner and a dry run of its replacement agree? | `candidate`, `quota` |
//! | If not, when is it tried again? | `backoff` |
//! | After the eviction, has the replacement become Ready? | `moves` |

pub(crate) mod backoff;
pub(crate) mod candidate;
pub(crate) mod checks;
pub(crate) mod destination;
pub(crate) mod input;
pub(crate) mod moves;
pub(crate) mod quota;
pub(crate) mod replacement;
pub(crate) mod targeted_pod;
