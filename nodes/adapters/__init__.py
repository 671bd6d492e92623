"""ComfyUI's models, memory manager and progress, in the forms that the library takes."""
