//! The nodes of a tape, and the counted edges that keep them alive.
//!
//! Invariants: a node points only at older nodes, so there are no cycles; a node holds no value but its op's saved
//! state; and no op's passes run, and its state is never dropped, while the graph is borrowed.

use std::any::Any;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, iter, mem, slice, thread};

use smallvec::SmallVec;
use tensor_core::call::Line;
use tensor_core::{DType, Device, Shape, Tensor};

use super::slots::Slots;
use crate::op::Record;
use crate::{Param, ParamId};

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

/// One output of one node.
///
/// It is packed so that it fits a register: the low 32 bits hold the node's slot, and the high ones the output's index
/// plus 1. That keeps it from being 0, so an `Option<Link>` is no larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Link(NonZeroU64);

impl Link {
    #[inline]
    pub(crate) fn new(node: NodeId, output: usize) -> Self {
        let output = u32::try_from(output + 1).expect("memory runs out long before 2³² outputs");
        let word = u64::from(output) << u32::BITS | u64::from(node.0);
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

/// A value's shape, dtype and device, which its gradient must match.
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

    pub(crate) fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>().saturating_mul(self.dtype.size())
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
    /// No gradient goes past it: the argument of a functional derivative that has been taken, or a traced placeholder.
    Detached,
    Op {
        /// How many inputs are the op's own. The rest are params that it captured.
        arity: usize,
        /// `None` once `backward` has consumed the saved state.
        record: Option<Box<dyn Record>>,
        /// The user's line that applied the op.
        line: Line,
    },
}

pub(crate) struct Node {
    /// The number of edges and nodes that point here.
    references: usize,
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
    slots: Slots<Node>,
    recorded: u64,
    /// The one leaf that all uses of a param share, for as long as any of them lives.
    param_leaves: HashMap<ParamId, NodeId>,
    /// Once set, references are no longer counted, and the nodes are freed all at once.
    pub has_ended: bool,
    /// The watched leaves of a graph that has been freed. Their `Var`s can still be used to look up gradients.
    former_leaves: HashMap<NodeId, Leaf>,
}

impl Graph {
    /// Adds a node that nothing points at yet. The caller makes an [`Edge`] to it.
    #[inline(always)]
    pub(crate) fn insert(&mut self, role: Role, inputs: &[Option<Edge>], outputs: &[Tensor]) -> NodeId {
        let link = |input: &Option<Edge>| input.as_ref().map(Edge::link);
        inputs.iter().filter_map(link).for_each(|input| self[input.node()].references += 1);
        self.recorded += 1;
        let sequence = self.recorded;
        NodeId(self.slots.insert_with(
            // Most ops have an arity that is known here. Their node is then written in place, with no loop and no call.
            #[inline(always)]
            || {
                let inputs = match inputs {
                    [only] => SmallVec::from_buf_and_len([link(only), None], 1),
                    [first, second] => SmallVec::from_buf([link(first), link(second)]),
                    _ => inputs.iter().map(link).collect(),
                };
                let outputs = match outputs {
                    [only] => SmallVec::from_buf([Signature::of(only)]),
                    _ => outputs.iter().map(Signature::of).collect(),
                };
                Node { references: 0, sequence, role, inputs, outputs }
            },
        ))
    }

    /// The leaf of a param. It gets a new one if it has changed its dtype or device since its last use.
    pub(crate) fn param_leaf(&mut self, param: &Param, value: &Tensor) -> NodeId {
        let shared = self.param_leaves.get(&param.id()).filter(|&&leaf| self[leaf].outputs[0].matches(value));
        shared.copied().unwrap_or_else(|| {
            let leaf = self.insert(Role::Param(param.clone()), &[], slice::from_ref(value));
            self.param_leaves.insert(param.id(), leaf);
            leaf
        })
    }

    #[inline]
    pub(crate) fn signature(&self, link: Link) -> &Signature {
        &self[link.node()].outputs[link.output()]
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.slots.entries().map(|(_, node)| node)
    }

    /// The sequence number of the next node.
    pub(crate) fn next_sequence(&self) -> u64 {
        self.recorded + 1
    }

    /// The nodes that `roots` depend on, from the sequence number `oldest` on, in the order of recording.
    pub(crate) fn ancestors(&self, roots: impl IntoIterator<Item = Link>, oldest: u64) -> Vec<NodeId> {
        let (mut found, mut unvisited) = (HashSet::new(), Vec::from_iter(roots));
        while let Some(node) = unvisited.pop().map(Link::node) {
            if self[node].sequence >= oldest && found.insert(node) {
                unvisited.extend(self[node].inputs.iter().flatten());
            }
        }
        let mut nodes = Vec::from_iter(found);
        nodes.sort_unstable_by_key(|&node| self[node].sequence);
        nodes
    }

    /// The bytes of the results of ops that a `Var` still stands for, other than those with the links `apart`.
    pub(crate) fn bytes_in_use(&self, apart: impl IntoIterator<Item = Link>) -> usize {
        let mut known = HashMap::<NodeId, usize>::new();
        let links = self.nodes().flat_map(|node| node.inputs.iter().flatten().copied()).chain(apart);
        links.for_each(|link| *known.entry(link.node()).or_default() += 1);
        let in_use = self.slots.entries().filter(|&(slot, node)| {
            matches!(node.role, Role::Op { .. }) && node.references > known.get(&NodeId(slot)).copied().unwrap_or(0)
        });
        in_use.flat_map(|(_, node)| &node.outputs).map(Signature::bytes).fold(0, usize::saturating_add)
    }

    /// Ends the graph and frees every node, whoever still points at it.
    pub(crate) fn clear(graph: &RefCell<Self>) {
        let mut slots = {
            let mut ended = graph.borrow_mut();
            (ended.param_leaves, ended.has_ended) = (HashMap::new(), true);
            mem::take(&mut ended.slots)
        };
        drop_each(slots.entries_mut().filter_map(|(slot, node)| {
            if let Role::Watched(leaf) = node.role {
                graph.borrow_mut().former_leaves.insert(NodeId(slot), leaf);
            }
            node.record()?.take()
        }));
    }

    /// The name of a watched node, also after it has gone.
    pub(crate) fn leaf(&self, id: NodeId) -> Option<Leaf> {
        match self.slots.get(id.0) {
            Some(&Node { role: Role::Watched(leaf), .. }) => Some(leaf),
            _ => self.former_leaves.get(&id).copied(),
        }
    }

    /// Takes one reference from a node, and says whether that was the last.
    #[inline]
    fn release(&mut self, id: NodeId) -> bool {
        if self.has_ended {
            return false;
        }
        let references = &mut self[id].references;
        *references -= 1;
        *references == 0
    }

    /// Frees a node without references, and all that only it pointed at. It loops, since recursion would overflow on a
    /// long chain.
    #[inline(never)]
    fn free_branch(graph: &RefCell<Self>, id: NodeId) {
        let mut unreferenced = SmallVec::<[NodeId; 4]>::from_slice(&[id]);
        drop_each(iter::from_fn(|| {
            let mut graph = graph.borrow_mut();
            let Some(id) = unreferenced.pop() else {
                graph.slots.shrink_if_sparse();
                return None;
            };
            let node = graph.slots.remove(id.0)?;
            if let Role::Param(param) = &node.role
                && graph.param_leaves.get(&param.id()) == Some(&id)
            {
                graph.param_leaves.remove(&param.id());
            }
            let inputs = node.inputs.iter().flatten().map(|link| link.node());
            unreferenced.extend(inputs.filter(|&input| graph.release(input)));
            Some(node)
        }));
    }
}

/// Drops all of `values`, even if an op's saved state panics as it is dropped. The first such panic then goes on.
#[inline]
fn drop_each<T>(mut values: impl Iterator<Item = T>) {
    let mut first_panic: Option<Box<dyn Any + Send>> = None;
    while let Err(panic) = panic::catch_unwind(AssertUnwindSafe(|| values.by_ref().for_each(drop))) {
        first_panic.get_or_insert(panic);
    }
    // A second panic during unwinding would abort.
    if let Some(panic) = first_panic.filter(|_| !thread::panicking()) {
        panic::resume_unwind(panic);
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        self.slots.get(id.0).expect("a node lives while something points at it")
    }
}

impl IndexMut<NodeId> for Graph {
    #[inline]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        self.slots.get_mut(id.0).expect("a node lives while something points at it")
    }
}

/// A counted pointer at a node's output.
///
/// It holds an `Rc` and not a borrow of the tape. With a borrow, its `Drop` would make the compiler reject a `Vec<Var>` that
/// is declared before its tape. It is kept to two words, because every op moves `Var`s about.
pub(crate) struct Edge {
    graph: Rc<RefCell<Graph>>,
    link: Link,
}

impl Edge {
    #[inline(always)]
    pub(crate) fn new(graph: &Rc<RefCell<Graph>>, link: Link) -> Self {
        let mut nodes = graph.borrow_mut();
        if !nodes.has_ended {
            nodes[link.node()].references += 1;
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
