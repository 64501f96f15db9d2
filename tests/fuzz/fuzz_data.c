/* Any text as a .data file, as a list of names, and as a tree of classes. */
#include "fuzz.h"

static void load_data(const char *path)
{
    dn_data data;
    dn_error error;
    if (succeeds(dn_data_load(&data, path, fuzz_hooks(), &error), &error)) {
        const char *values[] = {data.names, data.labels, data.train, data.valid, data.backup, data.results, data.map};
        for (int i = 0; i < COUNT(values); i++)
            CHECK(!values[i] || (*values[i] && !strpbrk(values[i], "\r\n")));
        CHECK(data.classes >= 0 && data.top >= 0 && data.saveweights >= 0 && data.savelast >= 0);
    }
    dn_data_free(&data);
}

/* Returns their count. */
static int load_names(const char *path, int classes)
{
    dn_names names;
    dn_error error;
    dn_image image = flat_image(40, 20, 0, 0, 0);
    if (succeeds(dn_names_load(&names, path, classes, fuzz_hooks(), &error), &error)) {
        CHECK(names.count >= classes);
        for (int i = 0; i < names.count; i++)
            CHECK(!strpbrk(names.items[i], "\r\n"));
        const dn_detection box = {{.5f, .5f, .5f, .5f}, .score = .9f, .class_id = names.count / 2};
        dn_draw(&image, &(dn_detections){.items = &box, .count = 1}, &(dn_draw_options){.names = &names}, NULL);
    }
    int count = names.count;
    dn_names_free(&names);
    return count;
}

static void load_tree(const char *path, int classes)
{
    const model m = {.cfg = cfg_of(1, 1, 3, "[conv] filters=%d [softmax] tree=%s", classes, path)};
    const dn_image image = flat_image(1, 1, 9, 99, 199);
    dn_net *net;
    dn_class best;
    dn_error error;
    if (succeeds(try_load(&net, m, (dn_options){.threads = 1, .hooks = fuzz_hooks()}, &error), &error)) {
        CHECK_OK(dn_classify(net, &image, NULL, &best, 1, &error));
        CHECK(best.score >= 0 && best.score <= 1.001f);
    }
    dn_net_free(net);
}

static void run(file_content input)
{
    const char *path = write_file("folder/any.txt", confined(input).bytes, input.count);
    load_data(path);
    load_tree(path, load_names(path, (int)(input.count % 4)));
}

TEST(any_data_file_loads_or_is_refused)
{
    fuzz_target target = {.run = run};
    make_folder("folder");
    write_text("folder/obj.names", "cat\n");
    add_text_seeds(&target, "classes = 2 # two\nnames=obj.names\ntrain: \"folder\\any.txt\"\nvalid=a b.txt ; c\n"
                            "backup=backup/\ntop=5\neval=coco\nsavelast=10\nresults=r\nmap=m\ndifficult=d\nlabels=l\n");
    add_text_seeds(&target, "cat\n\n\"big\"\tdog\n\xe7\x8c\xab\n\xf0\x9f\x90\x88\n");
    add_text_seeds(&target, "animal -1\nplant -1\ncat 0\ndog 0\nfern 1\npug 3\n");
    fuzz(&target);
}
