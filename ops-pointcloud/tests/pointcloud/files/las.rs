use std::io::Cursor;

use las::{Builder, Color, Point, Transform, Writer};
use tensor_core::Result;

use super::{assert_survives_damage, read, rows};

const COUNT: usize = 40;

fn position(index: usize) -> [f64; 3] {
    [5e5 + 0.25 * (index * index % 97) as f64, 0.5 * index as f64, -(index as f64).powi(3)]
}

/// Formats from 6 on are those of LAS 1.4, which LAZ compresses in layers.
fn file(format: u8, is_compressed: bool) -> Vec<u8> {
    let mut header = Builder::from((1, if format < 6 { 2 } else { 4 }));
    header.point_format = las::point::Format { is_compressed, ..las::point::Format::new(format).unwrap() };
    header.transforms.x = Transform { scale: 0.25, offset: 5e5 };
    let mut writer = Writer::new(Cursor::new(Vec::new()), header.into_header().unwrap()).unwrap();
    for index in 0..COUNT {
        let ([x, y, z], color) = (position(index), (format > 1).then(|| Color::new(65535, 0, 257 * index as u16)));
        writer.write_point(Point { x, y, z, color, gps_time: Some(0.0), ..Point::default() }).unwrap();
    }
    writer.into_inner().unwrap().into_inner()
}

#[test]
fn points_are_scaled_and_a_false_count_is_refused() -> Result<()> {
    for (format, is_compressed) in [(1, false), (3, true), (7, false), (7, true)] {
        let valid = file(format, is_compressed);
        let cloud = read("a.laz", &valid)?;
        assert_eq!(rows::<f64>(&cloud.points), Vec::from_iter((0..COUNT).map(position)));
        assert_eq!(rows::<u8>(&cloud.colours).last(), (format > 1).then_some(&[255, 0, 39]));
        for count in [COUNT as u32 - 1, COUNT as u32 + 1, u32::MAX] {
            let mut bytes = valid.clone();
            bytes[107..111].copy_from_slice(&count.to_le_bytes());
            assert!(read("a.las", bytes).is_err(), "format {format} was read with {count} points");
        }
        // The table at the end of a compressed file is not needed.
        assert_survives_damage("a.las", &valid, valid.len() - if is_compressed { 8 } else { 0 });
    }
    Ok(())
}
