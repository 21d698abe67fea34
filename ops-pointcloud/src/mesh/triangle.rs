//! One triangle in space.

use std::array;

pub(super) type Point = [f64; 3];

#[derive(Clone, Copy)]
pub(super) struct Triangle(pub [Point; 3]);

impl Triangle {
    pub(super) fn of(vertices: &[Point], face: &[i64; 3]) -> Self {
        Self(face.map(|corner| vertices[corner as usize]))
    }

    /// (v₁ − v₀)×(v₂ − v₀).
    pub(super) fn normal(self) -> Point {
        let Self([a, b, c]) = self;
        cross(minus(b, a), minus(c, a))
    }

    pub(super) fn area(self) -> f64 {
        let [x, y, z] = self.normal();
        x.hypot(y).hypot(z) / 2.0
    }

    /// The way to `point` from the place where the corners have these weights.
    pub(super) fn offset(self, weights: [f64; 3], point: Point) -> Point {
        let ways = self.0.map(|corner| minus(point, corner));
        array::from_fn(|axis| dot(weights, ways.map(|way| way[axis])))
    }

    /// The squared distance from `point`, and the corners' weights at the nearest place.
    ///
    /// That place is the foot of the perpendicular, or lies on a side. Each candidate is a place on the triangle and is measured
    /// as one, so a sliver, whose plane is uncertain, still gives no distance that is too small.
    pub(super) fn nearest(self, point: Point) -> (f64, [f64; 3]) {
        let (normal, ways) = (self.normal(), self.0.map(|corner| minus(point, corner)));
        let areas: [f64; 3] =
            array::from_fn(|corner| dot(normal, cross(ways[(corner + 1) % 3], ways[(corner + 2) % 3])));
        let total: f64 = areas.iter().sum();
        let foot = (total > 0.0 && areas.iter().all(|&area| area >= 0.0)).then(|| areas.map(|area| area / total));
        let on_side = |from: usize| {
            let (to, mut weights) = ((from + 1) % 3, [0.0; 3]);
            let side = minus(self.0[to], self.0[from]);
            let share = (dot(ways[from], side) / dot(side, side).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0);
            (weights[from], weights[to]) = (1.0 - share, share);
            weights
        };
        let measure = |weights| {
            let offset = self.offset(weights, point);
            (dot(offset, offset), weights)
        };
        let others = (1..3).map(on_side).chain(foot).map(measure);
        others.fold(measure(on_side(0)), |best, other| if other.0 < best.0 { other } else { best })
    }
}

pub(super) fn minus(a: Point, b: Point) -> Point {
    array::from_fn(|axis| a[axis] - b[axis])
}

pub(super) fn dot(a: Point, b: Point) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

fn cross(a: Point, b: Point) -> Point {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}
