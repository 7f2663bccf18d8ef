// What static/viewer.js gives to the loader and to anywidget.
export { mount } from "../viewer/mount";
export { widget } from "./widget";
