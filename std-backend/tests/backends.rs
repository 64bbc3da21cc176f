//! Choosing a backend, and what a pool says about it.

use std::{
    alloc::System,
    io::ErrorKind,
    sync::{Arc, Mutex},
};

use spillmap::{Allocator, Backend, Pool, Refusal};
use spillmap_std::{BackendSetting, Heap};

#[test]
fn settings_parse_and_print_as_they_were_written() {
    for text in ["heap", "mmap", "mmap:/var/tmp", "mmap:a:b", "hugepage"] {
        assert_eq!(text.parse::<BackendSetting>().unwrap().to_string(), text);
    }
    for text in ["", "Heap", "mmap:", "heap:/tmp"] {
        let error = text.parse::<BackendSetting>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("mmap:FOLDER"), "{error}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_pool_names_its_backend_and_the_systems_reason_for_a_refusal() {
    for (text, name) in [("heap", "heap"), ("mmap:.", "mapped file in ."), ("hugepage", " pages")] {
        let pool = text.parse::<BackendSetting>().unwrap().pool(usize::MAX).unwrap();
        assert!(pool.backend_name().ends_with(name), "{}", pool.backend_name());
        assert!(pool.resident_bytes() >= pool.used() && pool.last_refusal().is_none());
        if cfg!(target_pointer_width = "64") {
            let refused = pool.page(usize::MAX / 4);
            assert!(matches!(refused, Err(spillmap::Error::AllocatorRefused { .. })));
            assert!(pool.last_refusal().unwrap().code().is_some());
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_backend_that_is_unavailable_says_what_where_and_how_to_mend_it() {
    let error = "mmap:/no/such/folder".parse::<BackendSetting>().unwrap().pool(1 << 20);
    let message = error.unwrap_err().to_string();
    for words in ["mapped file", "/no/such/folder", "choose a writable folder"] {
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn boxed_shared_and_lent_allocators_keep_their_backend() {
    let options = || Pool::builder(1 << 20, 1);
    let boxed: Box<dyn Allocator + Send + Sync> = Box::new(Heap);
    let shared: Arc<dyn Allocator + Send + Sync> = Arc::new(Heap);
    let pools = [
        options().build(Heap),
        options().build(&Heap as &(dyn Allocator + Send + Sync)),
        options().build(boxed),
        options().build(shared),
        options().build(Arc::new(Heap)),
        options().build(BackendSetting::Heap.allocator(1 << 20).unwrap()),
    ];
    for pool in pools.map(Result::unwrap) {
        assert_eq!((pool.backend_name(), pool.page(100).unwrap().len()), ("heap", 100));
    }
}

#[test]
fn an_allocator_with_no_backend_goes_by_its_type_and_the_bytes_in_use() {
    let pool = Pool::builder(1 << 20, 1).build(System).unwrap();
    assert!(pool.backend_name().ends_with("System"));
    assert_eq!((pool.resident_bytes(), pool.last_refusal()), (pool.used(), None));
}

#[test]
fn a_users_backend_is_asked_and_told() {
    struct Log(Arc<Mutex<Vec<String>>>);
    impl Backend for Log {
        fn name(&self) -> &str {
            "mine"
        }
        fn resident_bytes(&self) -> Option<usize> {
            Some(7)
        }
        fn last_refusal(&self) -> Option<Refusal> {
            Some(Refusal::new("é".repeat(100), Some(3)))
        }
        fn trim(&self) {
            self.0.lock().unwrap().push("trim".into());
        }
        fn limit_changed(&self, old: usize, new: usize) {
            self.0.lock().unwrap().push(format!("limit {old} {new}"));
        }
        fn reservation_changed(&self, old: usize, new: usize) {
            self.0.lock().unwrap().push(format!("reserved {old} {new}"));
        }
    }

    let log = Arc::default();
    let pool = Pool::builder(9000, 1).build_with(System, Log(Arc::clone(&log))).unwrap();
    assert_eq!((pool.backend_name(), pool.resident_bytes()), ("mine", 7));
    let refusal = pool.last_refusal().unwrap();
    assert_eq!((refusal.to_string(), refusal.code()), ("é".repeat(60), Some(3)));
    pool.set_limit(8000);
    pool.reserve(10).unwrap().resize(20).unwrap();
    pool.reclaim(1);
    drop(pool);
    let reserved = "reserved 0 10, reserved 10 20, reserved 20 0";
    let expected = format!("limit 0 9000, limit 9000 8000, {reserved}, trim, limit 8000 0");
    assert_eq!(log.lock().unwrap().join(", "), expected);
}
