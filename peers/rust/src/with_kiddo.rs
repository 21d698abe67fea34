//! The Chamfer loss and its gradient from kiddo's immutable tree and rayon.

use candle_core::{Device, Tensor};
use kiddo::{ImmutableKdTree, SquaredEuclidean};
use rayon::prelude::*;

use crate::Result;
use crate::bench::{Step, step};

type Point = [f32; 3];
type Tree = ImmutableKdTree<f32, 3>;

/// The order in which a cloud's points are looked up in the other cloud's tree.
#[derive(Clone, Copy)]
pub enum Order {
    Given,
    /// Leaf by leaf of their own tree, so that successive queries meet a warm cache.
    Tree,
}

/// A batch of pairs of clouds, drawn as in `bench.py`.
pub struct Clouds(Vec<(Vec<Point>, Vec<Point>)>);

impl Clouds {
    pub fn cubes() -> Result<Self> {
        let cube = |count, side| points(Tensor::rand(0f32, side, (count, 3), &Device::Cpu)?);
        Ok(Self(vec![(cube(1024, 20.0)?, cube(2048, 10.0)?)]))
    }

    pub fn batch() -> Result<Self> {
        let pairs = (0..32).map(|_| Ok((surface(2048, 1.2)?, surface(2048, 1.0)?)));
        Ok(Self(pairs.collect::<Result<_>>()?))
    }

    pub fn million() -> Result<Self> {
        Ok(Self(vec![(surface(1_000_000, 1.02)?, surface(1_000_000, 1.0)?)]))
    }
}

fn points(rows: Tensor) -> Result<Vec<Point>> {
    Ok(rows.flatten_all()?.to_vec1::<f32>()?.as_chunks().0.to_vec())
}

/// Points on the unit sphere, stretched along x by `scale`, with noise of sigma 0.01.
fn surface(count: usize, scale: f32) -> Result<Vec<Point>> {
    let rays = Tensor::randn(0f32, 1.0, (count, 3), &Device::Cpu)?;
    let sphere = rays.broadcast_div(&rays.sqr()?.sum_keepdim(1)?.sqrt()?)?;
    let stretch = Tensor::new(&[scale, 1.0, 1.0], &Device::Cpu)?;
    points((sphere.broadcast_mul(&stretch)? + rays.randn_like(0.0, 0.01)?)?)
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

pub fn chamfer(Clouds(pairs): Clouds, order: Order) -> Result<Step> {
    step(move || {
        let results = pairs.par_iter().map(|(x, y)| loss_and_gradient(x, y, order));
        results.collect::<Result<Vec<_>>>()
    })
}
