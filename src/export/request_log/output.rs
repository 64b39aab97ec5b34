//! The file or pipe behind the log, through rotation and failed writes.

use std::fmt;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::queue::Sink;

/// logrotate renames the file and then creates its successor, and complains if one is there
/// already. So a missing path is left alone this long, while lines go to the renamed file.
const ROTATION_GRACE: Duration = Duration::from_secs(1);

/// Where lines go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Stdout,
    File(PathBuf),
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout => f.write_str("-"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

pub(super) struct Output {
    /// `None` for standard output.
    path: Option<PathBuf>,
    /// `None` until a named pipe has a reader.
    file: Option<Lines<File>>,
    missing_since: Option<Instant>,
}

impl Output {
    pub fn open(destination: &Destination) -> io::Result<Self> {
        let (path, file) = match destination {
            Destination::Stdout => (
                None,
                Some(Lines {
                    writer: stdout()?,
                    torn: false,
                }),
            ),
            // Opening a named pipe waits for its reader, so that is left to the writing thread.
            Destination::File(path) if is_pipe(path) => (Some(path.clone()), None),
            Destination::File(path) => (Some(path.clone()), Some(open_file(path)?)),
        };
        Ok(Self {
            path,
            file,
            missing_since: None,
        })
    }

    /// Opens the path again if it no longer names the open file. Truncation in place needs
    /// nothing, since every write appends.
    fn follow_rotation(&mut self) -> io::Result<()> {
        let (Some(path), Some(file)) = (&self.path, &self.file) else {
            return self.reopen();
        };
        let open = file.writer.metadata()?;
        if is_deleted(&open) {
            return self.reopen();
        }
        let rotated = match fs::metadata(path) {
            Ok(named) => {
                self.missing_since = None;
                !same_file(&named, &open)
            }
            Err(_) => {
                self.missing_since
                    .get_or_insert_with(Instant::now)
                    .elapsed()
                    >= ROTATION_GRACE
            }
        };
        if rotated {
            // If this fails the renamed file still takes the line, and the next one tries again.
            self.reopen().ok();
        }
        Ok(())
    }
}

impl Sink for Output {
    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        self.follow_rotation()?;
        self.file
            .as_mut()
            .ok_or(io::ErrorKind::NotConnected)?
            .append(line)
    }

    fn reopen(&mut self) -> io::Result<()> {
        if let Some(path) = &self.path {
            self.file = Some(open_file(path)?);
            self.missing_since = None;
        }
        Ok(())
    }
}

fn open_file(path: &Path) -> io::Result<Lines<File>> {
    let mut options = OpenOptions::new();
    options.append(true).create(true);
    // Logged headers can name people, so the file is not for every user of the machine.
    options.mode(0o640);
    let writer = options.open(path)?;
    let torn = writer.metadata()?.is_file() && last_byte(path).is_ok_and(|byte| byte != b'\n');
    Ok(Lines { writer, torn })
}

fn last_byte(path: &Path) -> io::Result<u8> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::End(-1))?;
    let mut byte = [0];
    file.read_exact(&mut byte)?;
    Ok(byte[0])
}

/// Starts every line on a line of its own, even after one that was cut short.
struct Lines<W> {
    writer: W,
    torn: bool,
}

impl<W: Write> Lines<W> {
    /// One write per line, which keeps it whole beside other writers to the same file or pipe.
    fn append(&mut self, mut line: &[u8]) -> io::Result<()> {
        if self.torn {
            self.writer.write_all(b"\n")?;
            self.torn = false;
        }
        while !line.is_empty() {
            match self.writer.write(line) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    line = &line[written..];
                    self.torn = !line.is_empty();
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Unbuffered, so that a write's result says what became of the line.
fn stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

fn is_pipe(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| metadata.file_type().is_fifo())
}

fn is_deleted(open: &Metadata) -> bool {
    open.is_file() && open.nlink() == 0
}

fn same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Disk {
        bytes: Vec<u8>,
        size: usize,
    }

    impl Write for Disk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            match bytes.len().min(self.size - self.bytes.len()) {
                0 => Err(io::ErrorKind::StorageFull.into()),
                room => self.bytes.write(&bytes[..room]),
            }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    /// A log that holds one line, its path, and the path it rotates to.
    fn log(folder: &Path) -> (Output, PathBuf, PathBuf) {
        let path = folder.join("log");
        let mut output = Output::open(&Destination::File(path.clone())).unwrap();
        output.append(b"a\n").unwrap();
        (output, path, folder.join("log.1"))
    }

    fn read(path: &Path) -> String {
        fs::read_to_string(path).unwrap()
    }

    #[test]
    fn a_line_torn_by_a_full_disk_is_not_glued_to_the_next() {
        let mut lines = Lines {
            writer: Disk {
                bytes: Vec::new(),
                size: 6,
            },
            torn: false,
        };
        lines.append(b"one\n").unwrap();
        lines.append(b"two\n").unwrap_err();
        lines.append(b"three\n").unwrap_err();
        lines.writer.size = 100;
        lines.append(b"four\n").unwrap();
        assert_eq!(lines.writer.bytes, b"one\ntw\nfour\n");
    }

    #[test]
    fn a_line_torn_by_a_crash_is_not_glued_to_the_next() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("log"), "tor").unwrap();
        assert_eq!(read(&log(folder.path()).1), "tor\na\n");
    }

    #[test]
    fn rename_and_create_needs_no_signal() {
        let folder = tempfile::tempdir().unwrap();
        let (mut output, path, rotated) = log(folder.path());
        fs::rename(&path, &rotated).unwrap();
        output.append(b"b\n").unwrap();
        File::create_new(&path).unwrap();
        output.append(b"c\n").unwrap();
        assert_eq!([read(&rotated), read(&path)], ["a\nb\n", "c\n"]);
    }

    #[test]
    fn a_renamed_file_is_replaced_on_request_or_after_the_grace() {
        let folder = tempfile::tempdir().unwrap();
        let (mut output, path, rotated) = log(folder.path());
        fs::rename(&path, &rotated).unwrap();
        output.reopen().unwrap();
        output.append(b"b\n").unwrap();
        assert_eq!([read(&rotated), read(&path)], ["a\n", "b\n"]);

        fs::rename(&path, &rotated).unwrap();
        output.missing_since = Some(Instant::now() - ROTATION_GRACE);
        output.append(b"c\n").unwrap();
        assert_eq!([read(&rotated), read(&path)], ["b\n", "c\n"]);
    }

    #[test]
    fn truncation_leaves_no_hole() {
        let folder = tempfile::tempdir().unwrap();
        let (mut output, path, _) = log(folder.path());
        File::create(&path).unwrap();
        output.append(b"b\n").unwrap();
        assert_eq!(read(&path), "b\n");
    }

    #[test]
    fn a_deleted_file_is_replaced_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let (mut output, path, _) = log(folder.path());
        fs::remove_file(&path).unwrap();
        output.append(b"b\n").unwrap();
        assert_eq!(read(&path), "b\n");
    }
}
