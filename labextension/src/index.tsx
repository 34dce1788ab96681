/** The plugin: it puts the parts into JupyterLab. */
import { ILayoutRestorer, JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { IFileBrowserFactory } from '@jupyterlab/filebrowser';
import { INotebookTracker } from '@jupyterlab/notebook';
import { ISettingRegistry } from '@jupyterlab/settingregistry';
import { IStatusBar } from '@jupyterlab/statusbar';
import { ITranslator, nullTranslator } from '@jupyterlab/translation';
import { LabIcon, ReactWidget } from '@jupyterlab/ui-components';
import React from 'react';

import { Actions, RUNS_ON_A_HUB } from './actions';
import { tellOfEndedJobs } from './jobNotices';
import { canBeResized, ISettings, Model } from './model';
import { keepToastsBeside, Notices } from './notices';
import { showWithoutStatusBar } from './notebook7';
import { Panel } from './panel';
import { ResizeSwitch } from './resize';
import { Status } from './status';
import { runAsJob } from './submit';
import { trans, translateWith } from './translation';
import { resumeOnTyping } from './typing';

const ID = 'jupyter-gpufrac:plugin';

const chip = new LabIcon({
  name: 'jupyter-gpufrac:chip',
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <path class="jp-icon3" fill="#616161" fill-rule="evenodd" d="M4 4h4V1h2v3h4V1h2v3h4v4h3v2h-3v4h3v2h-3v4h-4v3h-2v-3h-4v3H8v-3H4v-4H1v-2h3v-4H1V8h3zm2 2v12h12V6zm2 6h8v4H8z"/>
  </svg>`
});

/** Draws again whenever the model changes. */
class View extends ReactWidget {
  constructor(
    model: Model,
    private draw: () => React.ReactElement
  ) {
    super();
    model.changed.connect(() => this.update(), this);
  }

  render(): React.ReactElement {
    return this.draw();
  }

  /** Once the view is shown. `renderPromise` would wait for an idle browser, and by then the user may be typing elsewhere. */
  async focus(selector: string): Promise<void> {
    await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    this.node.querySelector<HTMLElement>(selector)?.focus();
  }
}

function activate(
  app: JupyterFrontEnd,
  statusBar: IStatusBar | null,
  palette: ICommandPalette | null,
  registry: ISettingRegistry | null,
  notebooks: INotebookTracker | null,
  restorer: ILayoutRestorer | null,
  browsers: IFileBrowserFactory | null,
  translator: ITranslator | null
): void {
  translateWith(translator ?? nullTranslator);
  const model = new Model(app.serviceManager.serverSettings, app.serviceManager.sessions);
  const actions = new Actions(model, path => void app.commands.execute('docmanager:open', { path }));

  const resizing = new ResizeSwitch(isOpen => {
    panel.update();
    // The form closes when the broker answers, and by then the user may be typing elsewhere.
    if (isOpen || panel.node.contains(document.activeElement)) {
      panel.node.querySelector<HTMLElement>('.gpufrac-resizer')?.focus();
    }
  });
  const panel: View = new View(model, () => <Panel {...{ model, actions, resizing }} />);
  panel.id = 'gpufrac-panel';
  panel.title.icon = chip;
  panel.title.caption = trans.__('GPU Share');
  panel.node.addEventListener('keydown', ({ key }) => {
    if (key === 'Escape' && resizing.opening) {
      resizing.close();
    } else if (key === 'Escape') {
      app.shell.currentWidget?.activate();
    }
  });
  keepToastsBeside(panel.node);
  app.shell.add(panel, 'right', { rank: 300 });
  restorer?.add(panel, panel.id);

  const showPanel = () => app.shell.activateById(panel.id);
  const open = async (takeFocus: boolean) => {
    showPanel();
    if (takeFocus) {
      await panel.focus('section');
    }
  };
  const newItem = () => new View(model, () => <Status model={model} open={takeFocus => void open(takeFocus)} />);
  if (statusBar) {
    // An item with no priority is hidden in a narrow window.
    statusBar.registerStatusItem(ID, { item: newItem(), align: 'left', rank: 3, priority: 1 });
  } else {
    showWithoutStatusBar(app, notebooks, newItem);
  }

  const category = trans.__('GPU Share');
  const commands: [string, string | (() => string), () => unknown, () => unknown][] = [
    ['open', trans.__('Show GPU Share'), () => open(true), () => true],
    ['park', trans.__('Park GPU Memory'), () => actions.park(), () => model.claim?.used && !model.claim.instance],
    ['resume', trans.__('Resume GPU Memory'), () => actions.resume(), () => model.claim?.parked],
    [
      'keep',
      () => (model.claim?.kept_until ? trans.__('Stop Keeping GPU Memory') : trans.__('Keep GPU Memory')),
      () => actions.toggleKeep(),
      () => model.claim?.max_keep
    ],
    [
      'resize',
      trans.__('Resize GPU Share…'),
      () => open(true).then(() => resizing.open()),
      () => model.claim && canBeResized(model.claim)
    ]
  ];
  for (const [name, label, execute, enabled] of commands) {
    app.commands.addCommand(`gpufrac:${name}`, { label, execute, isEnabled: () => !!enabled() });
    palette?.addItem({ command: `gpufrac:${name}`, category });
  }

  new Notices(model, showPanel);
  tellOfEndedJobs(model, actions, showPanel);
  app.commands.addCommand('gpufrac:run-as-job', {
    label: args => (args.toolbar ? '' : trans.__('Run as GPU job…')),
    caption: trans.__('Run as GPU job'),
    icon: chip,
    isVisible: () => !RUNS_ON_A_HUB,
    isEnabled: args => !RUNS_ON_A_HUB && (!!args.selected || !!notebooks?.currentWidget),
    execute: async args => {
      const selected = () => [...(browsers?.tracker.currentWidget?.selectedItems() ?? [])].find(i => i.type === 'notebook');
      const path = args.selected ? selected()?.path : notebooks?.currentWidget?.context.path;
      // The job gets what is on the disk.
      await notebooks?.find(({ context }) => context.path === path && context.model.dirty)?.context.save();
      if (path && (await runAsJob(model, path))) {
        showPanel();
      }
    }
  });
  palette?.addItem({ command: 'gpufrac:run-as-job', category });

  if (notebooks) {
    resumeOnTyping(model, notebooks);
  }
  void registry?.load(ID).then(settings => {
    const read = () => {
      model.settings = settings.composite as unknown as ISettings;
      model.changed.emit();
    };
    settings.changed.connect(read);
    read();
  });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: ID,
  description: "Shows this server's GPU share, and acts on it.",
  autoStart: true,
  optional: [IStatusBar, ICommandPalette, ISettingRegistry, INotebookTracker, ILayoutRestorer, IFileBrowserFactory, ITranslator],
  activate
};

export default plugin;
