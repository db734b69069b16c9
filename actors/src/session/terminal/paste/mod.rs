//! Gives an agent the image on the user's clipboard when the user presses Ctrl+V.
//!
//! Agents read the clipboard in different ways, and each way needs the display's socket. But they all accept an image
//! whose path is pasted. So the daemon stores the image where the session can read it, and pastes its path.

mod clipboard;
mod folder;
mod image_paste;
mod key;

pub use self::clipboard::Desktop;
pub use self::folder::ImageFolder;
pub use self::image_paste::ImagePaste;
pub(super) use self::key::is_paste_key;
