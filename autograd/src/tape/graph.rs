//! The nodes of a tape, and the counted edges that keep them alive.
//!
//! Invariants: a node points only at older nodes, so there are no cycles; a node holds no value but its op's saved
//! state; and no op's code or state is run or dropped while the graph is borrowed.

use std::cell::RefCell;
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

/// One output of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Link {
    pub node: usize,
    pub output: usize,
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

    #[inline]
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
        name: &'static str,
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
    vacant: Vec<usize>,
    recorded: u64,
    /// Once set, edges no longer count, and the nodes go all at once.
    pub has_ended: bool,
}

impl Graph {
    /// Adds a node that nothing holds yet. The caller makes an [`Edge`] to it.
    #[inline]
    pub(crate) fn insert(&mut self, role: Role, inputs: &[Option<Edge>], outputs: &[Tensor]) -> usize {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.resize_with(self.slots.len() + 1, || None);
            self.slots.len() - 1
        });
        self.recorded += 1;
        // The lists are filled in place, because moving them would cost as much as a small op.
        let empty =
            Node { holders: 0, sequence: self.recorded, role, inputs: SmallVec::new(), outputs: SmallVec::new() };
        let node = self.slots[index].insert(empty);
        outputs.iter().for_each(|output| node.outputs.push(Signature::of(output)));
        for input in inputs {
            node.inputs.push(input.as_ref().map(Edge::link));
        }
        for input in inputs.iter().flatten() {
            self[input.link().node].holders += 1;
        }
        index
    }

    #[inline]
    pub(crate) fn signature(&self, link: Link) -> &Signature {
        &self[link.node].outputs[link.output]
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.slots.iter().flatten()
    }

    /// Ends the graph and frees every node, whoever still points at it.
    pub(crate) fn clear(graph: &RefCell<Self>) {
        let nodes = mem::replace(&mut *graph.borrow_mut(), Self { has_ended: true, ..Self::default() });
        drop(nodes);
    }

    /// Takes one holder from a node, and says whether that was the last.
    #[inline]
    fn release(&mut self, index: usize) -> bool {
        if self.has_ended {
            return false;
        }
        self[index].holders -= 1;
        self[index].holders == 0
    }

    /// Frees a node without holders, and all that only it held. It loops, since recursion would overflow on a long
    /// chain.
    fn free_branch(graph: &RefCell<Self>, index: usize) {
        let mut unheld = SmallVec::<[usize; 4]>::from_slice(&[index]);
        while let Some(index) = unheld.pop() {
            let mut nodes = graph.borrow_mut();
            let freed = nodes.slots[index].take();
            nodes.vacant.push(index);
            let inputs = freed.iter().flat_map(|node| node.inputs.iter().flatten());
            unheld.extend(inputs.map(|link| link.node).filter(|&input| nodes.release(input)));
            drop(nodes);
            drop(freed);
        }
    }
}

impl Index<usize> for Graph {
    type Output = Node;

    #[inline]
    fn index(&self, index: usize) -> &Node {
        self.slots[index].as_ref().expect("a node lives while something points at it")
    }
}

impl IndexMut<usize> for Graph {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Node {
        self.slots[index].as_mut().expect("a node lives while something points at it")
    }
}

/// A counted pointer at a node's output.
///
/// It names no lifetime: if the type that frees a `Var`'s history borrowed the tape, the drop checker would reject
/// harmless programs, such as a list that is declared before its tape.
pub(crate) struct Edge {
    graph: Rc<RefCell<Graph>>,
    /// Half a word each, since the size of a `Var` shows in the cost of every op.
    node: u32,
    output: u32,
    /// Still known when the node has gone.
    pub leaf: Option<Leaf>,
}

impl Edge {
    #[inline(always)]
    pub(crate) fn new(graph: &Rc<RefCell<Graph>>, link: Link, leaf: Option<Leaf>) -> Self {
        let mut nodes = graph.borrow_mut();
        if !nodes.has_ended {
            nodes[link.node].holders += 1;
        }
        let narrow = |index| u32::try_from(index).expect("memory runs out long before 2³² nodes or outputs");
        Self { graph: Rc::clone(graph), node: narrow(link.node), output: narrow(link.output), leaf }
    }

    #[inline]
    pub(crate) fn link(&self) -> Link {
        Link { node: self.node as usize, output: self.output as usize }
    }
}

impl Clone for Edge {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(&self.graph, self.link(), self.leaf)
    }
}

impl Drop for Edge {
    // Out of line, so that dropping a `Var` without history is one inlined test.
    #[inline(never)]
    fn drop(&mut self) {
        if self.graph.borrow_mut().release(self.link().node) {
            Graph::free_branch(&self.graph, self.link().node);
        }
    }
}
