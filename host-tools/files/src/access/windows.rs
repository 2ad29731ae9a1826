//! Access by a file's access list. A private file names this user and the system, and inherits nothing.
//!
//! The standard library can neither read nor write these lists, so this calls Windows itself.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::fs::{self, File};
use std::io;
use std::os::windows::ffi::OsStrExt as _;
use std::os::windows::fs::OpenOptionsExt as _;
use std::os::windows::io::{AsRawHandle as _, FromRawHandle as _, OwnedHandle};
use std::path::Path;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Foundation::{
    GENERIC_ALL, GENERIC_READ, GENERIC_WRITE, INVALID_HANDLE_VALUE, LocalFree, WIN32_ERROR,
};
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, GetSecurityInfo,
    SDDL_REVISION_1, SE_FILE_OBJECT, SetSecurityInfo,
};
use windows_sys::Win32::Security::{
    ACCESS_ALLOWED_ACE, ACE_HEADER, DACL_SECURITY_INFORMATION, GetAce, GetSecurityDescriptorDacl,
    GetTokenInformation, INHERIT_ONLY_ACE, PROTECTED_DACL_SECURITY_INFORMATION, PSID,
    SECURITY_ATTRIBUTES, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::Storage::FileSystem::{
    CREATE_NEW, CreateDirectoryW, CreateFileW, FILE_APPEND_DATA, FILE_ATTRIBUTE_NORMAL,
    FILE_READ_ATTRIBUTES, FILE_READ_DATA, FILE_SHARE_DELETE, FILE_SHARE_READ, FILE_SHARE_WRITE,
    FILE_WRITE_DATA, READ_CONTROL, WRITE_DAC, WRITE_OWNER,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::Access;

/// How a user makes a file private.
pub const REMEDY: &str = "keep it on NTFS, and in cmd run `icacls FILE /reset`, then \
    `icacls FILE /inheritance:r /grant:r \"%USERNAME%\":F`";

/// The system and the administrators, who can take any file, as root can; and whoever owns the file.
const TRUSTED: [&str; 3] = ["S-1-5-18", "S-1-5-32-544", "S-1-3-4"];
/// The rights to read or change a file, or to gain those.
const RIGHTS: u32 = FILE_READ_DATA
    | FILE_WRITE_DATA
    | FILE_APPEND_DATA
    | WRITE_DAC
    | WRITE_OWNER
    | GENERIC_READ
    | GENERIC_WRITE
    | GENERIC_ALL;
/// The types of entry that allow and that deny, with no condition.
const ALLOWS: u8 = 0;
const DENIES: u8 = 1;

/// Fails if the name is taken. A private file is so from its first moment.
pub fn new_file(path: &Path, access: Access) -> io::Result<File> {
    if let Access::Usual = access {
        return File::create_new(path);
    }
    let (name, descriptor) = (wide(path)?, private_descriptor("")?);
    // SAFETY: the name ends in zero, and it and the descriptor outlive the call.
    let handle = unsafe {
        CreateFileW(
            name.as_ptr(),
            GENERIC_READ | GENERIC_WRITE,
            FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
            &attributes(&descriptor),
            CREATE_NEW,
            FILE_ATTRIBUTE_NORMAL,
            null_mut(),
        )
    };
    if handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the handle is open, and nothing else owns it.
    Ok(unsafe { File::from_raw_handle(handle) })
}

/// A folder that is already there is left as it is.
pub fn new_folder(path: &Path, access: Access) -> io::Result<()> {
    if let Access::Usual = access {
        return fs::create_dir_all(path);
    }
    // The files and folders in it inherit its list.
    let (name, descriptor) = (wide(path)?, private_descriptor("OICI")?);
    // SAFETY: the name ends in zero, and it and the descriptor outlive the call.
    let made = succeeded(unsafe { CreateDirectoryW(name.as_ptr(), &attributes(&descriptor)) });
    made.or_else(|error| if path.is_dir() { Ok(()) } else { Err(error) })
}

/// Windows documents no way to flush a folder.
pub fn sync_folder(_: &Path) -> io::Result<()> {
    Ok(())
}

pub fn is_exposed(file: &File) -> io::Result<bool> {
    if !file.metadata()?.is_file() {
        return Ok(false);
    }
    let (mut list, mut descriptor) = (null_mut(), Local(null_mut()));
    // SAFETY: the handle is open. `list` will point into `descriptor`, which lives to the end.
    status(unsafe {
        GetSecurityInfo(
            file.as_raw_handle(),
            SE_FILE_OBJECT,
            DACL_SECURITY_INFORMATION,
            null_mut(),
            null_mut(),
            &mut list,
            null_mut(),
            &mut descriptor.0,
        )
    })?;
    // With no list, as on FAT, everyone may do anything.
    if list.is_null() {
        return Ok(true);
    }
    let user = this_user()?;
    // SAFETY: Windows gave this list.
    for index in 0..unsafe { (*list).AceCount } {
        let mut entry = null_mut();
        // SAFETY: as above, and the index is within it.
        succeeded(unsafe { GetAce(list, index.into(), &mut entry) })?;
        // SAFETY: every entry is aligned, and begins with a header.
        let header = unsafe { entry.cast::<ACE_HEADER>().read() };
        if header.AceType == DENIES || u32::from(header.AceFlags) & INHERIT_ONLY_ACE != 0 {
            continue;
        } else if header.AceType != ALLOWS {
            return Ok(true);
        }
        let entry = entry.cast::<ACCESS_ALLOWED_ACE>();
        // SAFETY: an entry of this type has this layout, and a whole SID begins at `SidStart`.
        let (rights, who) = unsafe { ((*entry).Mask, text((&raw mut (*entry).SidStart).cast())?) };
        if rights & RIGHTS != 0 && who != user && !TRUSTED.contains(&who.as_str()) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn is_exposed_at(path: &Path) -> io::Result<bool> {
    is_exposed(&File::options().access_mode(READ_CONTROL | FILE_READ_ATTRIBUTES).open(path)?)
}

pub fn restrict(path: &Path) -> io::Result<()> {
    let rights = READ_CONTROL | WRITE_DAC | FILE_READ_ATTRIBUTES;
    let (file, descriptor) =
        (File::options().access_mode(rights).open(path)?, private_descriptor("")?);
    let (mut present, mut list, mut defaulted) = (0, null_mut(), 0);
    // SAFETY: Windows made the descriptor. `list` will point into it, and it lives to the end.
    succeeded(unsafe {
        GetSecurityDescriptorDacl(descriptor.0, &mut present, &mut list, &mut defaulted)
    })?;
    let what = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
    let handle = file.as_raw_handle();
    // SAFETY: the handle is open, and the list is valid.
    status(unsafe {
        SetSecurityInfo(handle, SE_FILE_OBJECT, what, null_mut(), null_mut(), list, null())
    })?;
    // A file system that keeps no lists can report success.
    if is_exposed(&file)? { Err(io::ErrorKind::Unsupported.into()) } else { Ok(()) }
}

/// Memory that Windows allocated for this program to free.
struct Local(*mut c_void);

impl Drop for Local {
    fn drop(&mut self) {
        // SAFETY: it is null, or came from `LocalAlloc` and has no other owner.
        unsafe { LocalFree(self.0) };
    }
}

/// `inheritance` is the entries' flags, in the security descriptor definition language.
fn private_descriptor(inheritance: &str) -> io::Result<Local> {
    let text = format!("D:P(A;{inheritance};FA;;;{})(A;{inheritance};FA;;;SY)\0", this_user()?);
    let (text, mut descriptor) = (Vec::from_iter(text.encode_utf16()), Local(null_mut()));
    // SAFETY: the text ends in zero, and outlives the call.
    succeeded(unsafe {
        ConvertStringSecurityDescriptorToSecurityDescriptorW(
            text.as_ptr(),
            SDDL_REVISION_1,
            &mut descriptor.0,
            null_mut(),
        )
    })?;
    Ok(descriptor)
}

#[expect(clippy::cast_possible_truncation)]
fn attributes(descriptor: &Local) -> SECURITY_ATTRIBUTES {
    SECURITY_ATTRIBUTES {
        nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
        lpSecurityDescriptor: descriptor.0,
        bInheritHandle: 0,
    }
}

/// The SID of the user whom this process runs as.
fn this_user() -> io::Result<String> {
    /// A `TOKEN_USER` is followed by its SID, which has at most 68 bytes.
    const BYTES: u32 = 128;

    let mut token = null_mut();
    // SAFETY: the handle of the current process is always valid.
    succeeded(unsafe { OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token) })?;
    // SAFETY: the handle is open, and nothing else owns it.
    let token = unsafe { OwnedHandle::from_raw_handle(token) };
    let (mut buffer, mut used) = ([0_u64; BYTES as usize / 8], 0);
    let user = buffer.as_mut_ptr().cast::<TOKEN_USER>();
    // SAFETY: the buffer has that many bytes, and is aligned for a `TOKEN_USER`.
    succeeded(unsafe {
        GetTokenInformation(token.as_raw_handle(), TokenUser, user.cast(), BYTES, &mut used)
    })?;
    // SAFETY: the call has filled the buffer, into which the SID points.
    unsafe { text((*user).User.Sid) }
}

/// A SID, as in `S-1-5-18`.
///
/// # Safety
///
/// `sid` must point to a whole SID.
unsafe fn text(sid: PSID) -> io::Result<String> {
    let mut units = null_mut();
    // SAFETY: the caller vouches for the SID.
    succeeded(unsafe { ConvertSidToStringSidW(sid, &mut units) })?;
    let _owner = Local(units.cast());
    // SAFETY: the text ends in zero, and nothing past that is read.
    let units = (0..).map(|at| unsafe { units.add(at).read() }).take_while(|&unit| unit != 0);
    Ok(String::from_utf16_lossy(&Vec::from_iter(units)))
}

/// A path in a folder that exists, in the form that has no limit of 260 characters.
fn wide(path: &Path) -> io::Result<Vec<u16>> {
    let path = std::path::absolute(path)?;
    let (folder, name) =
        path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
    let units = Vec::from_iter(folder.canonicalize()?.join(name).as_os_str().encode_wide());
    if units.contains(&0) {
        return Err(io::ErrorKind::InvalidFilename.into());
    }
    Ok([units, vec![0]].concat())
}

fn succeeded(result: i32) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn status(code: WIN32_ERROR) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code.cast_signed())) }
}
