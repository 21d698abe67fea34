//! A cloud from NumPy's named arrays: the fields of records, or the members of an archive.

use std::collections::BTreeMap;

use tensor_core::files::Quoted;
use tensor_core::{DType, Result, Tensor, bail, ensure};

use super::builder::{Builder, Columns};
use super::cloud::Cloud;

/// A position with an intensity, with a normal or a colour, with a colour and an intensity, and with a normal and a colour.
const USUAL_WIDTHS: [usize; 4] = [4, 6, 7, 9];

/// The names that each part of a cloud goes by.
const POINTS: &[&str] = &["points", "xyz", "vertices", "verts", "positions", "position", "pos", "coords"];
const NORMALS: &[&str] = &["normals", "normal", "vertex_normals"];
const COLOURS: &[&str] = &["colors", "colours", "rgb", "color", "colour", "vertex_colors"];
const FACES: &[&str] = &["faces", "triangles"];

pub(super) fn cloud(arrays: BTreeMap<String, Tensor>) -> Result<Cloud> {
    // The field of an archive's member has that member's name in front.
    let (names, arrays): (Vec<_>, Vec<_>) = arrays
        .into_iter()
        .map(|(name, array)| (name.rsplit('.').next().unwrap_or_default().to_lowercase(), array))
        .unzip();
    let named = |aliases: &[&str]| Vec::from_iter((0..names.len()).filter(|&index| aliases.contains(&&*names[index])));
    let is_other = |index: usize| [NORMALS, COLOURS, FACES].concat().contains(&&*names[index]);
    let is_matrix = |&index: &usize| {
        arrays.len() == 1 || !is_other(index) && matches!(arrays[index].shape()[..], [_, 3..=usize::MAX])
    };
    let candidates = Some(named(POINTS)).filter(|named| !named.is_empty());
    let (points, [normals, colours]) =
        if let Some(columns) = Columns::named(&names).ok().filter(|_| candidates.is_none()) {
            let stack = |triple: [usize; 3]| {
                let column = |index: usize| arrays[index].reshape([arrays[index].len()])?.to_dtype(DType::F64);
                let [a, b, c] = triple.map(|index| arrays[index].shape());
                ensure!(a == b && b == c, Format, "the arrays of one triple must have one shape, got {a}, {b} and {c}");
                Tensor::stack(&[column(triple[0])?, column(triple[1])?, column(triple[2])?], 1)
            };
            let is_bytes = columns.colour.is_some_and(|[red, ..]| !arrays[red].dtype().is_float());
            let colours =
                columns.colour.map(|triple| stack(triple)?.to_dtype(if is_bytes { DType::I64 } else { DType::F64 }));
            (stack(columns.position)?, [columns.normal.map(stack).transpose()?, colours.transpose()?])
        } else if let [index] = candidates.unwrap_or_else(|| (0..names.len()).filter(is_matrix).collect())[..] {
            (
                checked_points(&arrays[index])?,
                [NORMALS, COLOURS].map(|aliases| named(aliases).first().map(|&index| arrays[index].clone())),
            )
        } else {
            bail!(
                Format,
                "it is not clear which array holds the points; name it `points`, or three x, y and z, got {}",
                Quoted(&names.join(", "))
            )
        };

    let count = points.shape()[0];
    let for_each_point =
        |part: Option<Tensor>| part.filter(|part| matches!(part.shape()[..], [rows, 3 | 4] if rows == count));
    let mut parts = Builder::default();
    parts.reserve(count, &Columns::FIRST)?;
    let colours = for_each_point(colours);
    parts.has_byte_colours = colours.as_ref().is_some_and(|colours| !colours.dtype().is_float());
    let rows = |part: &Tensor, add: &mut dyn FnMut([f64; 3]) -> Result<()>| {
        first_columns(part)?.as_slice()?.as_chunks().0.iter().try_for_each(|&row| add(row))
    };
    rows(&points, &mut |point| parts.push(&Columns::FIRST, |axis| Ok(point[axis])))?;
    for_each_point(normals).iter().try_for_each(|normals| rows(normals, &mut |normal| parts.push_normal(normal)))?;
    colours.iter().try_for_each(|colours| rows(colours, &mut |colour| parts.push_colour(colour)))?;
    if let Some(faces) = named(FACES).first().map(|&index| &arrays[index]) {
        let [_, corners @ 3..=usize::MAX] = faces.shape()[..] else {
            bail!(Format, "the faces must be [F, 3] or wider, got {}", faces.shape())
        };
        for face in faces.to_dtype(DType::F64)?.contiguous()?.as_slice::<f64>()?.chunks(corners) {
            parts.push_polygon(face.iter().copied().map(Ok), count)?;
        }
    }
    parts.finish()
}

fn checked_points(matrix: &Tensor) -> Result<Tensor> {
    let (shape, dtype) = (matrix.shape(), matrix.dtype());
    let (&[rows, width @ 3..=usize::MAX], false) = (&shape[..], dtype == DType::Bool) else {
        bail!(
            Format,
            "a cloud is numbers of the shape [N, 3] or wider, but the header has {dtype} of the shape {shape}"
        )
    };
    ensure!(
        !(3..width).contains(&rows) || USUAL_WIDTHS.contains(&width),
        Format,
        "the shape {shape} may be {width} points with their channels first; save the cloud as [N, 3], with a point in each row"
    );
    Ok(matrix.clone())
}

pub(super) fn first_columns(matrix: &Tensor) -> Result<Tensor> {
    matrix.narrow(1, ..3)?.to_dtype(DType::F64)?.contiguous()
}
