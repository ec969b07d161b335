//! What the HTTP handlers and the worker that runs the jobs have in common.

use crate::Limits;
use crate::access::Access;
use crate::board::Board;
use crate::offer::Offer;
use crate::store::Store;
use crate::traffic::Traffic;
use crate::turns::Turns;

pub(crate) struct Shared {
    pub access: Access,
    pub board: Board,
    pub limits: Limits,
    pub offer: Offer,
    pub store: Store,
    pub traffic: Traffic,
    pub turns: Turns,
}
