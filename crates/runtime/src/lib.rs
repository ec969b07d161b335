//! Internal to hushloop.
