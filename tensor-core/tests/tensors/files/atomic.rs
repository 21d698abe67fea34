use std::fs::{self, File};
use std::io::Write;
use std::time::SystemTime;

use tensor_core::files::{npy, write_atomically};
use tensor_core::{ErrorKind, Result, bail};

use super::Folder;

#[test]
fn the_old_file_stays_until_the_new_one_is_whole() -> Result<()> {
    let folder = Folder::new();
    let path = folder.save("file", b"old");
    let write = |succeeds: bool| {
        write_atomically(&path, |writer| {
            writer.write_all(b"new")?;
            writer.flush()?;
            assert_eq!(fs::read(&path)?, b"old");
            if succeeds { Ok(()) } else { bail!(Io, "the disk is full") }
        })
    };
    assert_eq!(write(false).unwrap_err().to_string(), format!("{}: the disk is full", path.display()));
    assert_eq!((fs::read(&path)?, fs::read_dir(folder.path(""))?.count()), (b"old".to_vec(), 1));
    write(true)?;
    assert_eq!((fs::read(&path)?, fs::read_dir(folder.path(""))?.count()), (b"new".to_vec(), 1));
    Ok(())
}

#[test]
fn a_write_removes_what_killed_writers_left_and_nothing_else() -> Result<()> {
    let folder = Folder::new();
    let leave = |name, time| -> Result<_> {
        let path = folder.save(name, b"part");
        File::options().write(true).open(&path)?.set_modified(time)?;
        Ok(path)
    };
    let (now, long_ago) = (SystemTime::now(), SystemTime::UNIX_EPOCH);
    let abandoned =
        [leave(".file.abcdef.tapeworks.partial", now)?, leave(".other.abcdef.tapeworks.partial", long_ago)?];
    let kept = [leave(".other.ghijkl.tapeworks.partial", now)?, leave(".file.abcdef.partial", long_ago)?];
    write_atomically(folder.path("file"), |outer| {
        // This writer is alive, however old its file looks to the next.
        outer.get_ref().set_modified(long_ago)?;
        write_atomically(folder.path("file"), |inner| Ok(inner.write_all(b"inner")?))?;
        Ok(outer.write_all(b"outer")?)
    })?;
    assert_eq!(fs::read(folder.path("file"))?, b"outer");
    assert!(abandoned.iter().all(|path| !path.exists()) && kept.iter().all(|path| path.exists()));
    write_atomically(folder.path(&"é".repeat(127)), |_| Ok(()))
}

#[test]
fn writers_of_one_file_do_not_disturb_each_other() -> Result<()> {
    let folder = Folder::new();
    let write =
        || (0..30).try_for_each(|_| write_atomically(folder.path("file"), |writer| Ok(writer.write_all(b"new")?)));
    std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(write)).into_iter().try_for_each(|writer| writer.join().unwrap())
    })?;
    assert_eq!((fs::read(folder.path("file"))?, fs::read_dir(folder.path(""))?.count()), (b"new".to_vec(), 1));
    Ok(())
}

#[test]
fn a_missing_file_and_a_folder_are_named() {
    let folder = Folder::new();
    let missing = folder.path("absent").join("x.npy");
    let errors = [npy::read(&missing).unwrap_err(), write_atomically(&missing, |_| Ok(())).unwrap_err()];
    for error in errors {
        assert!(error.kind() == ErrorKind::Io && error.to_string().contains("x.npy"), "{error}");
    }
    assert!(npy::read(folder.path("")).unwrap_err().to_string().contains("a folder"));
}

#[cfg(unix)]
#[test]
fn a_private_file_behind_a_link_stays_both() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = Folder::new();
    let (path, link) = (folder.save("file", b"old"), folder.path("link"));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
    symlink(&path, &link)?;
    write_atomically(&link, |writer| {
        assert_eq!(writer.get_ref().metadata()?.permissions().mode() & 0o777, 0o600);
        Ok(writer.write_all(b"new")?)
    })?;
    assert!(link.is_symlink());
    assert_eq!((fs::read(&path)?, path.metadata()?.permissions().mode() & 0o777), (b"new".to_vec(), 0o600));
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_link_may_lead_to_a_new_file_but_not_to_itself() -> Result<()> {
    let folder = Folder::new();
    let write_through = |link, target| {
        std::os::unix::fs::symlink(target, folder.path(link))?;
        write_atomically(folder.path(link), |writer| Ok(writer.write_all(b"new")?))
    };
    write_through("link", "file")?;
    assert_eq!(fs::read(folder.path("file"))?, b"new");
    assert!(write_through("loop", "loop").unwrap_err().to_string().contains("symbolic links"));
    Ok(())
}
