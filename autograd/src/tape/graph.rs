//! The nodes of a tape, and the counted edges that keep them alive.
//!
//! Invariants: a node points only at older nodes, so there are no cycles; a node holds no value but its op's saved
//! state; and no op's code or state is run or dropped while the graph is borrowed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, mem};

use smallvec::SmallVec;
use tensor_core::{DType, Device, Shape, Tensor};

use crate::Param;
use crate::op::Record;

/// Names a [watched](crate::Tape::watch) `Var` in [`Gradients`](crate::Gradients), without keeping its value alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Leaf(NonZeroU64);

impl Leaf {
    pub(super) fn fresh() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(NonZeroU64::MIN.saturating_add(MADE.fetch_add(1, Ordering::Relaxed)))
    }
}

/// The slot of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(u32);

/// One output of one node, as one word: the output plus one, above the slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Link(NonZeroU64);

impl Link {
    #[inline]
    pub(crate) fn new(node: NodeId, output: usize) -> Self {
        let word = u64::from(narrow(output + 1)) << u32::BITS | u64::from(node.0);
        Self(word.try_into().expect("the upper half is not 0"))
    }

    #[inline]
    pub(crate) fn node(self) -> NodeId {
        NodeId(self.0.get() as u32)
    }

    #[inline]
    pub(crate) fn output(self) -> usize {
        (self.0.get() >> u32::BITS) as usize - 1
    }
}

#[inline]
fn narrow(index: usize) -> u32 {
    index.try_into().expect("memory runs out long before 2³² nodes or outputs")
}

/// What a value's gradient must look like.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Signature {
    pub shape: Shape,
    pub dtype: DType,
    pub device: Device,
}

impl Signature {
    #[inline]
    pub(crate) fn of(value: &Tensor) -> Self {
        Self { shape: value.shape().clone(), dtype: value.dtype(), device: value.device() }
    }

    #[inline(always)]
    pub(crate) fn matches(&self, value: &Tensor) -> bool {
        self.shape == *value.shape() && self.dtype == value.dtype() && self.device == value.device()
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} on {}", self.dtype, self.shape, self.device)
    }
}

pub(crate) enum Role {
    Watched(Leaf),
    Param(Param),
    /// The argument of a functional derivative that has been taken. It wants no further gradient.
    Retired,
    /// The first `arity` inputs are the op's own, and the rest are params that it captured. The record is gone once
    /// a final pass has used it.
    Op {
        arity: usize,
        record: Option<Box<dyn Record>>,
    },
}

pub(crate) struct Node {
    /// The edges and nodes that point here.
    holders: usize,
    /// Slots are reused, so this and not the index gives the order of recording.
    pub sequence: u64,
    pub role: Role,
    pub inputs: SmallVec<[Option<Link>; 2]>,
    pub outputs: SmallVec<[Signature; 1]>,
}

impl Node {
    /// The place of an op's record. A leaf has none.
    #[inline]
    pub(crate) fn record(&mut self) -> Option<&mut Option<Box<dyn Record>>> {
        if let Role::Op { record, .. } = &mut self.role { Some(record) } else { None }
    }
}

#[derive(Default)]
pub(crate) struct Graph {
    slots: Vec<Option<Node>>,
    vacant: Vec<NodeId>,
    recorded: u64,
    /// Once set, edges no longer count, and the nodes go all at once.
    pub has_ended: bool,
    /// Once the nodes have gone, the watched ones by slot, since their `Var`s still name their gradients.
    former_leaves: HashMap<NodeId, Leaf>,
}

impl Graph {
    /// Adds a node that nothing holds yet. The caller makes an [`Edge`] to it.
    #[inline(always)]
    pub(crate) fn insert(&mut self, role: Role, inputs: &[Option<Edge>], outputs: &[Tensor]) -> NodeId {
        let link = |input: &Option<Edge>| input.as_ref().map(Edge::link);
        inputs.iter().filter_map(link).for_each(|input| self[input.node()].holders += 1);
        self.recorded += 1;
        let (id, sequence) = (self.vacant.pop().unwrap_or_else(|| self.grow()), self.recorded);
        // Most ops have an arity that is known here. Their node is then written in place, with no loop and no call.
        let slot = &mut self.slots[id.0 as usize];
        let inputs = match inputs {
            [only] => SmallVec::from_buf_and_len([link(only), None], 1),
            [first, second] => SmallVec::from_buf([link(first), link(second)]),
            _ => inputs.iter().map(link).collect(),
        };
        let outputs = match outputs {
            [only] => SmallVec::from_buf([Signature::of(only)]),
            _ => outputs.iter().map(Signature::of).collect(),
        };
        // The slot is vacant, so there is nothing to drop.
        mem::forget(slot.replace(Node { holders: 0, sequence, role, inputs, outputs }));
        id
    }

    /// Adds a vacant slot.
    #[inline]
    fn grow(&mut self) -> NodeId {
        self.slots.push(None);
        NodeId(narrow(self.slots.len() - 1))
    }

    #[inline]
    pub(crate) fn signature(&self, link: Link) -> &Signature {
        &self[link.node()].outputs[link.output()]
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.slots.iter().flatten()
    }

    /// Ends the graph and frees every node, whoever still points at it.
    pub(crate) fn clear(graph: &RefCell<Self>) {
        let mut ended = graph.borrow_mut();
        let slots = mem::take(&mut ended.slots);
        (ended.vacant, ended.has_ended) = (Vec::new(), true);
        for (index, node) in slots.iter().enumerate() {
            if let &Some(Node { role: Role::Watched(leaf), .. }) = node {
                ended.former_leaves.insert(NodeId(narrow(index)), leaf);
            }
        }
        drop(ended);
        drop(slots);
    }

    /// The name of a watched node, also after it has gone.
    pub(crate) fn leaf(&self, id: NodeId) -> Option<Leaf> {
        match self.slots.get(id.0 as usize) {
            Some(&Some(Node { role: Role::Watched(leaf), .. })) => Some(leaf),
            _ => self.former_leaves.get(&id).copied(),
        }
    }

    /// Takes one holder from a node, and says whether that was the last.
    #[inline]
    fn release(&mut self, id: NodeId) -> bool {
        if self.has_ended {
            return false;
        }
        let holders = &mut self[id].holders;
        *holders -= 1;
        *holders == 0
    }

    /// Frees a node without holders, and all that only it held. It loops, since recursion would overflow on a long
    /// chain.
    #[inline(never)]
    fn free_branch(graph: &RefCell<Self>, id: NodeId) {
        let mut unheld = SmallVec::<[NodeId; 4]>::from_slice(&[id]);
        while let Some(id) = unheld.pop() {
            let mut nodes = graph.borrow_mut();
            let freed = nodes.slots[id.0 as usize].take();
            nodes.vacant.push(id);
            let inputs = freed.iter().flat_map(|node| node.inputs.iter().flatten());
            unheld.extend(inputs.map(|link| link.node()).filter(|&input| nodes.release(input)));
            drop(nodes);
            drop(freed);
        }
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        self.slots[id.0 as usize].as_ref().expect("a node lives while something points at it")
    }
}

impl IndexMut<NodeId> for Graph {
    #[inline]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        self.slots[id.0 as usize].as_mut().expect("a node lives while something points at it")
    }
}

/// A counted pointer at a node's output.
///
/// It names no lifetime: if the type that frees a `Var`'s history borrowed the tape, the drop checker would reject
/// harmless programs, such as a list that is declared before its tape. It is two words, which travel in registers:
/// moving anything larger about is much of the cost of a small op.
pub(crate) struct Edge {
    graph: Rc<RefCell<Graph>>,
    link: Link,
}

impl Edge {
    #[inline(always)]
    pub(crate) fn new(graph: &Rc<RefCell<Graph>>, link: Link) -> Self {
        let mut nodes = graph.borrow_mut();
        if !nodes.has_ended {
            nodes[link.node()].holders += 1;
        }
        Self { graph: Rc::clone(graph), link }
    }

    #[inline]
    pub(crate) fn link(&self) -> Link {
        self.link
    }
}

impl Clone for Edge {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(&self.graph, self.link)
    }
}

impl Drop for Edge {
    // Out of line, so that dropping a `Var` without history is one inlined test.
    #[inline(never)]
    fn drop(&mut self) {
        if self.graph.borrow_mut().release(self.link.node()) {
            Graph::free_branch(&self.graph, self.link.node());
        }
    }
}
