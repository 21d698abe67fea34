//! The Chamfer loss and its gradient from kiddo's immutable tree and rayon.

use candle_core::Tensor;
use kiddo::{ImmutableKdTree, SquaredEuclidean};
use rayon::prelude::*;

use crate::Result;
use crate::bench::{Step, step};
use crate::with_candle::values;

type Point = [f32; 3];
type Tree = ImmutableKdTree<f32, 3>;

/// The order in which a cloud's points are looked up in the other cloud's tree.
#[derive(Clone, Copy)]
pub enum Order {
    Given,
    /// Leaf by leaf of their own tree, so that successive queries meet a warm cache.
    Tree,
}

fn clouds(batch: &Tensor) -> Result<Vec<Vec<Point>>> {
    (0..batch.dim(0)?).map(|cloud| Ok(values(batch.get(cloud)?)?.as_chunks().0.to_vec())).collect()
}

/// Pairs the index of each point of `cloud` with that of its nearest point in `other`.
fn nearest(cloud: &[Point], own: &Tree, other: &Tree, order: Order) -> Vec<(u32, u32)> {
    let find = |(index, point): (u32, Point)| {
        let query = other.query(&point).nearest_one::<SquaredEuclidean<f32>>();
        (index, query.execute().item)
    };
    match order {
        Order::Given => (0..cloud.len() as u32).into_par_iter().map(|i| find((i, cloud[i as usize]))).collect(),
        Order::Tree => Vec::from_iter(own.iter()).into_par_iter().map(find).collect(),
    }
}

/// The loss of one pair, and its gradient with respect to `x`.
fn loss_and_gradient(x: &[Point], y: &[Point], order: Order) -> Result<(f64, Vec<Point>)> {
    let (x_tree, y_tree) = rayon::join(|| Tree::new_from_slice(x), || Tree::new_from_slice(y));
    let (x_tree, y_tree) = (x_tree?, y_tree?);
    let (there, back) = rayon::join(|| nearest(x, &x_tree, &y_tree, order), || nearest(y, &y_tree, &x_tree, order));
    let mut loss = 0.0;
    let mut gradient = vec![[0.0; 3]; x.len()];
    let mut add = |i: usize, j: usize, weight: f32| {
        let gap: Point = std::array::from_fn(|axis| x[i][axis] - y[j][axis]);
        loss += f64::from(weight * gap.iter().map(|d| d * d).sum::<f32>());
        for (slope, d) in gradient[i].iter_mut().zip(gap) {
            *slope += 2.0 * weight * d;
        }
    };
    for (i, j) in there {
        add(i as usize, j as usize, 1.0 / x.len() as f32);
    }
    for (j, i) in back {
        add(i as usize, j as usize, 1.0 / y.len() as f32);
    }
    Ok((loss, gradient))
}

pub fn chamfer(inputs: &[Tensor], order: Order) -> Result<Step> {
    let (x, y) = (clouds(&inputs[0])?, clouds(&inputs[1])?);
    let work = move || x.par_iter().zip(&y).map(|(x, y)| loss_and_gradient(x, y, order)).collect::<Result<Vec<_>>>();
    step(work, |pairs| {
        let slopes = pairs.iter().flat_map(|(_, gradient)| gradient.as_flattened());
        Ok(slopes.map(|slope| slope / pairs.len() as f32).collect())
    })
}
