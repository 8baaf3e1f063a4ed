//! Every reason for which a pod is not steered or not evicted, with the message and the remedy that a user sees.

pub(crate) mod cause;
pub(crate) mod denial;
pub(crate) mod empty_pool;
pub(crate) mod failed_move;
pub(crate) mod lacking;
pub(crate) mod owner_faults;
pub(crate) mod wording;
