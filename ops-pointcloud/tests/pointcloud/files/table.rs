use ops_pointcloud::files::ReadOptions;
use tensor_core::Result;

use super::{assert_refused, assert_survives_damage, read, read_with, rows};

const POINTS: [[f64; 3]; 2] = [[1.5, -2.0, 4_320_978.61], [0.25, 1000.0, 3.0]];

#[test]
fn tables_as_people_save_them_read_like_the_clean_one() -> Result<()> {
    for text in [
        "1.5 -2 4320978.61\n0.25 1e3 3\n",
        "  1.5   -2\t4320978.61 # first\r\n\r\n+.25\t1E+03\t3.",
        "1.5\t-2\t4320978.61\r0.25 1000\t3\r\x1a",
        "1.5, -2, 4320978.61, lamp post\n0.25, 1000, 3, pole 7\n",
        "1.5,-2,4320978.61,\n0.25,1000,3,a note\n",
        "x,y,z,\n1.5,-2,4320978.61,a note\n0.25,1000,3\n",
        "1.5|-2|4320978.61|9\n0.25|1000|3|9\n",
        "1,5;-2;4320978,61;;\n;;;;\n0,25;1000;3\n",
        "1,5 -2 4320978,61\n0,25 1000 3\n",
        "\"1,5\",\"-2\",\"4320978,61\"\n\"0,25\",\"1000\",\"3\"\n",
        "1,5;−2;4.320.978,61\n0,25;1\u{a0}000;3\n",
        "1.5,-2,\"4,320,978.61\"\n0.25,\"1,000.0\",3\n",
        "Scan of the yard\n1.5 -2 4320978.61\n0.25 1000 3\n",
        "a,b,c\n1.5,-2,4320978.61\n0.25,1000,3\n",
        "\u{feff}X,Y,Z\n1.5,-2,4320978.61\nX,Y,Z\n0.25,1000,3\n",
        "sep=;\n2024 survey;;\nOrigin: 1 2 3\n\n\"Z\";\"X\";\"Y\"\nm;m;m\n4320978,61;1,5;-2\n3;0,25;1000\n",
        "Table of x y z values\nsecond edition\nz x y\n--- --- ---\n4320978.61 1.5 -2\n3 0.25 1000\n",
        ",y,name,x,z\n0,-2,\"a, \"\"b\"\"\n1,2,3,4,5\",1.5,4320978.61\n1,1000,6\" pipe,0.25,3\n",
        "Point\tNorthing (m)\tEasting (m)\tElevation [m]\tNote\nP1\t-2\t1.5\t4320978.61\t\nP2\t1000\t0.25\t3\ttree\n",
        "Y (m) X (m) Z (m)\n-2 1.5 4320978.61\n1000 0.25 3\n",
        "\"id\",\"Points:0\",\"Points:1\",\"Points:2\"\n1,1.5,-2,4320978.61\n2,0.25,1000,3\n",
        "height,pos_x,pos_y,z_m\n9,1.5,-2,4320978.61\n9,0.25,1000,3\n",
        "# Columns: y x z\n-2,1.5,4320978.61\n#7,7,7\n1000,0.25,3\n",
        "# these are x y z in metres\n1.5 -2 4320978.61\n0.25 1000 3\n",
        "//X,Y,Z\n2\n1.5,-2,4320978.61\n0.25,1000,3\n",
    ] {
        assert_eq!(rows::<f64>(&read("a.CSV", text)?.points), POINTS, "{text}");
    }
    let utf16: Vec<_> =
        "\u{feff}x\ty\tz\r\n1.5\t-2\t4320978.61\r\n.25\t1000\t3".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [&utf16[..], b"H\xf6he\nx y z\n1.5 -2 4320978.61\n.25 1000 3"] {
        assert_eq!(rows::<f64>(&read("a.txt", bytes)?.points), POINTS);
    }
    Ok(())
}

#[test]
fn what_is_ambiguous_is_refused_until_an_option_settles_it() -> Result<()> {
    let options = ReadOptions::default;
    for (text, cause, options, point) in [
        ("1,234\t5\t6", "line 1: every number with a comma", options().decimal_comma(true), [1.234, 5.0, 6.0]),
        ("1,234\t5\t6", "`decimal_comma`", options().decimal_comma(false), [1234.0, 5.0, 6.0]),
        ("0,5;1.234;6", "another decimal mark", options().decimal_comma(true), [0.5, 1234.0, 6.0]),
        (
            "id,a,b,c\n1,2,3,4",
            "does not name each of x, y and z",
            options().position_columns([3, 1, 2]),
            [4.0, 2.0, 3.0],
        ),
        ("x,y,intensity\n1,2,3", "does not name each", options().position_columns([0, 1, 2]), [1.0, 2.0, 3.0]),
        ("P1 2 3 4", "`position_columns`", options().position_columns([1, 2, 3]), [2.0, 3.0, 4.0]),
        ("0,1,2\n0.5,1.0,2.0", "pandas", options().position_columns([0, 1, 2]), [0.0, 1.0, 2.0]),
    ] {
        assert_refused("a.csv", text, cause);
        assert_eq!(rows::<f64>(&read_with("a.csv", text, &options)?.points)[0], point, "{text}");
    }
    assert_eq!(rows::<f64>(&read("a.csv", "1,234;5;6")?.points), [[1.234, 5.0, 6.0]]);
    Ok(())
}

#[test]
fn only_named_columns_are_normals_and_colours() -> Result<()> {
    let named = read("a.csv", "Normal Z,nx,ny,x,y,z,R,G,B\n1,0,0,4,5,6,65535,514,0\n")?;
    assert_eq!((rows(&named.normals), rows(&named.colours)), (vec![[0.0, 0.0, 1.0]], vec![[255u8, 2, 0]]));
    let bare = read("a.xyz", "4 5 6 0 0 1\n")?;
    assert!(bare.normals.is_none() && bare.colours.is_none());
    Ok(())
}

#[test]
fn pts_blocks_hold_what_their_counts_say() -> Result<()> {
    let text = "1\n1.5 -2 4320978.61 -1613 52 70 64\n0\n1\n0.25 1000 3 -1998 58 76 67\n";
    let cloud = read("a.pts", text)?;
    assert_eq!((rows(&cloud.points), rows(&cloud.colours)), (POINTS.to_vec(), vec![[52u8, 70, 64], [58, 76, 67]]));
    assert_eq!(read("a.pts", "1 2 3\n4 5 6\n")?.points.len(), 6);
    assert_refused("a.pts", text.replacen('1', "2", 1), "line 3: the block ends after 1 of its 2 points");
    assert_refused("a.pts", "4000000000\n1 2 3\n", "line 1: 4000000000 points need at least");
    assert_refused("a.pts", "1\n1 2 3\n4 5 6\n", "line 3: the block's count is 1, but more points follow");
    assert_survives_damage("a.pts", text.as_bytes(), "1\n1.5 -2 4".len());
    Ok(())
}

#[test]
fn a_damaged_row_is_never_skipped_or_filled_in() {
    for (text, cause) in [
        ("1 2 3\n4 5\n", "line 2: the table has 3 columns"),
        ("1 2 3\n4\n", "line 2: the table has 3 columns"),
        ("1 2 3 9\n4 5 6", "line 2: the table has 4 columns"),
        ("1 2\n4 5 6\n", "line 1: \"1 2\" does not have the three numbers"),
        ("l.5 2 3\n4 5 6\n", "line 1: \"l.5 2 3\" does not have the three numbers"),
        ("1\t2\t3\t4\n5\t\t7\t8\n", "line 2: column 2: a value is missing"),
        ("1,2,3\n#N/A,5,6\n", "line 2: column 1: \"#N/A\" is not a number"),
        ("x,y,z\nNA,NA,NA\n1,2,3\n", "line 2: \"NA,NA,NA\" does not have"),
        ("x,y,z\n1,2,3\nTotal,2,3\n", "line 3: column 1: \"Total\" is not a number"),
        ("name,x,y,z\na,1,2,3\nTotal,1,2,3\n\n", "line 3: the last row"),
        ("x;y;z;note\n1;2;3;\n1;2;3;mean:\n", "line 3: the last row"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 2: the header names 3 columns"),
        ("x,y,x,z\n1,2,3,4\n", "does not name each of x, y and z once"),
        ("1;2;3\n1,2,3;5;6\n", "line 2: column 1: \"1,2,3\" is not a number"),
        ("1,2,3,a\n4,5,6,\"b\n7,8,9,c\n", "line 2: a quote opens a cell"),
        ("x,y,z\n", "without a row"),
        ("", "without a row"),
    ] {
        assert_refused("a.csv", text, cause);
    }
    assert_refused("a.csv", format!("{}\n", "w".repeat(1000)).repeat(1100), "no point comes within the limit");
    assert_refused("a.csv", "w\n".repeat(10_001), "line 10001: no point comes");
    assert_survives_damage("a.csv", b"Yard\n\"z (m)\";x;y;note\n1,5;2;3;\"a;b\"\n4;5,25;6;c\n", 20);
}

#[test]
fn further_columns_are_normals_or_colours_only_if_every_point_has_them() -> Result<()> {
    for gap in [",,", "NA,NA,NA", "1,,3"] {
        let cloud = read("a.csv", format!("x,y,z,red,green,blue\n1,2,3,{gap}\n4,5,6,10,20,30\n"))?;
        assert!(cloud.points.shape() == [2, 3] && cloud.colours.is_none());
    }
    assert_eq!(rows::<f64>(&read("a.xyzn", "1 2 3 0 0.6 0.8\n")?.normals), [[0.0, 0.6, 0.8]]);
    assert_eq!(rows::<u8>(&read("a.XYZRGB", "1 2 3 0 0.6 0.8\n")?.colours), [[0, 153, 204]]);
    assert_refused("a.xyzn", "1 2 3 4\n", "6 columns, got 4");
    Ok(())
}
