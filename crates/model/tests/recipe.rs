//! Recipes as they are written and read.

use hangdog_model::recipe::Recipe;

#[test]
fn a_recipe_reads_back_as_it_was_written() {
    for text in [
        "none",
        "stall:rank1,for=10ms,every=300us,from=1s,until=2500ms",
        "late:python3.12@2,for=1s+squeeze:each",
        "call:thread0,for=1ms+nice:threads",
        "spot:rank0,at=train.py:21,for=1ms",
        "order:threads,for=10ms+sync:each",
        "hold:rank0,at=ring.c:18,after=ring@0x12a4,for=1ms",
        "spot:rank0,at=libring.so@0x12a4,for=1ms+call:rank1,at=before-rename,for=1ms",
    ] {
        assert_eq!(text.parse::<Recipe>().unwrap().to_string(), text);
    }
    let recipe: Recipe = "stall:rank1,for=0.01s,every=5ms+squeeze".parse().unwrap();
    assert_eq!(recipe.describe(), "10 ms stalls of rank 1, with every rank on one core");
}

#[test]
fn a_bad_recipe_is_refused_with_its_cause() {
    let refusals = [
        ("", "no kind"),
        ("stall:rank1", "needs a length"),
        ("stall:1,for=1ms", "no victim"),
        ("stall,for=10", "not a duration"),
        ("stall,for=NaNs", "not a duration"),
        ("spot,at=main,for=1ms", "no place"),
        ("spot,at=after-read,for=1ms", "takes no `at=after-read`"),
        ("sync:rank1", "every rank"),
        ("hold,for=1ms", "needs a place"),
        ("hold,at=a.c:1,before=a.c:2,after=a.c:3,for=1ms", "one of"),
        ("spot,after=a.c:3,for=1ms", "takes no `after"),
        ("order,for=1ms+stall,for=1ms", "no other stall"),
        ("stall,for=2m", "at most 60s"),
        ("late,for=1s,every=1s", "takes no `every=1s`"),
        ("stall,for=1s,every=0s", "never run"),
        ("squeeze,from=2s,until=1s", "after"),
    ];
    for (text, cause) in refusals {
        assert!(text.parse::<Recipe>().is_err_and(|error| error.contains(cause)), "{text}");
    }
}
