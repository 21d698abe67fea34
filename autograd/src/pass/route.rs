//! The part of a graph that lies between an output and chosen targets.

use std::collections::HashSet;

use crate::ParamId;
use crate::tape::{Graph, Link, NodeId, Role};

/// The links that a pass must follow to reach its targets.
#[derive(Default)]
pub(crate) struct Route {
    targets: HashSet<Link>,
    /// The nodes that lead to a target.
    through: HashSet<NodeId>,
    /// Whether a node on the route has an input that wants a gradient and is not on it.
    has_side_inputs: bool,
}

impl Route {
    pub(crate) fn to_links(graph: &Graph, root: Option<Link>, targets: &[Link]) -> Self {
        // Nodes point only at older ones, so nothing older than the targets leads to one.
        let oldest = targets.iter().map(|link| graph[link.node()].sequence).min().unwrap_or(u64::MAX);
        Self::trace(graph, &graph.ancestors(root, oldest), targets.iter().copied().collect())
    }

    pub(super) fn to_params(graph: &Graph, root: Option<Link>, chosen: &HashSet<ParamId>) -> Self {
        let nodes = graph.ancestors(root, 0);
        let is_chosen =
            |&&node: &&NodeId| matches!(&graph[node].role, Role::Param(param) if chosen.contains(&param.id()));
        Self::trace(graph, &nodes, nodes.iter().filter(is_chosen).map(|&node| Link::new(node, 0)).collect())
    }

    pub(super) fn includes(&self, link: Link) -> bool {
        self.through.contains(&link.node()) || self.ends_at(link)
    }

    pub(super) fn ends_at(&self, link: Link) -> bool {
        self.targets.contains(&link)
    }

    /// Whether `root` depends on anything but the targets that wants a gradient.
    pub(crate) fn depends_on_more(&self, root: Option<Link>) -> bool {
        self.has_side_inputs || root.is_some_and(|root| !self.includes(root))
    }

    fn trace(graph: &Graph, oldest_first: &[NodeId], targets: HashSet<Link>) -> Self {
        let mut route = Self { targets, ..Self::default() };
        for &node in oldest_first {
            let inputs = || graph[node].inputs.iter().flatten();
            if inputs().any(|&link| route.includes(link)) {
                route.through.insert(node);
                route.has_side_inputs |= !inputs().all(|&link| route.includes(link));
            }
        }
        route
    }
}
