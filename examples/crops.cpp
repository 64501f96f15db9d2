// crops CFG WEIGHTS FOLDER IMAGE... saves each object in the images as FOLDER/IMAGE_OBJECT.png, by their numbers, and
// prints where it came from. FOLDER must be new. In C++17: a pipeline decodes, detects and encodes on all cores.
#include <filesystem>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "darknet.h"

namespace fs = std::filesystem;

template <auto release> struct Deleter {
    template <class T> void operator()(T *object) const { release(object); }
};
using Net = std::unique_ptr<dn_net, Deleter<dn_net_free>>;
using Pipeline = std::unique_ptr<dn_pipeline, Deleter<dn_pipeline_free>>;

// Calls a function that ends in a dn_error, and throws its failure.
template <class Function, class... Arguments> static void call(Function function, Arguments... arguments)
{
    dn_error error;
    if (function(arguments..., &error))
        throw std::runtime_error(error.message);
}

static std::string crop_path(const fs::path &folder, const dn_frame &frame, int object)
{
    return (folder / (std::to_string(frame.index) + "_" + std::to_string(object) + ".png")).string();
}

// It is empty if the box lies outside the image.
static dn_rect pixels_of(const dn_frame &frame, int object)
{
    return dn_box_pixels(frame.found.items[object].box, frame.image.width, frame.image.height);
}

// Runs on the pipeline's threads, for many frames at once. No exception may pass through the library.
static void save_crops(void *folder, dn_frame *frame) noexcept
{
    for (int i = 0; i < frame->found.count && !frame->error.status; i++) {
        const dn_image crop = dn_image_crop(&frame->image, pixels_of(*frame, i)); // a view, not a copy
        if (crop.pixels)
            dn_image_save(&crop, crop_path(*static_cast<fs::path *>(folder), *frame, i).c_str(), nullptr,
                          &frame->error);
    }
}

// Returns whether all went well. An image that fails does not stop the others.
static bool crop_images(dn_net *net, fs::path folder, const std::vector<const char *> &paths)
{
    dn_pipeline_options options{};
    options.finish = save_crops;
    options.user = &folder;
    dn_pipeline *created = nullptr;
    call(dn_pipeline_new, &created, net, &options);
    const Pipeline pipeline(created);
    bool is_complete = true;
    for (auto next = paths.begin();;) {
        for (dn_frame input{}; next != paths.end() && dn_pipeline_room(pipeline.get()); ++next) {
            input.path = *next;
            call(dn_pipeline_put, pipeline.get(), &input);
        }
        const dn_frame *frame = dn_pipeline_get(pipeline.get(), true);
        if (!frame)
            return is_complete;
        if (frame->error.status) {
            std::cerr << frame->error.message << '\n';
            is_complete = false;
            continue;
        }
        for (int i = 0; i < frame->found.count; i++)
            if (const dn_rect rect = pixels_of(*frame, i); rect.width && rect.height)
                std::cout << crop_path(folder, *frame, i) << ": class " << frame->found.items[i].class_id << " at "
                          << rect.left << ", " << rect.top << " in " << frame->path << '\n';
    }
}

int main(int argc, char **argv)
{
    try {
        if (argc < 5)
            throw std::runtime_error("usage: crops CFG WEIGHTS FOLDER IMAGE...");
        dn_net *loaded = nullptr;
        call(dn_net_load, &loaded, argv[1], argv[2], nullptr);
        const Net net(loaded);
        if (!fs::create_directories(argv[3]))
            throw std::runtime_error(std::string(argv[3]) + " exists; name a new folder");
        return crop_images(net.get(), argv[3], {argv + 4, argv + argc}) ? 0 : 1;
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
